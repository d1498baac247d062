/* Ranking, and the floors that keep a beam search's work linear, on seeded random logits. */
#include "unit.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"
#include "generate/ranking.h"
#include "generate/search.h"

#include <math.h>
#include <stdlib.h>

enum { VOCAB = 400, MOST_BEAMS = 128, STEPS = 6, FEW = 4 };

static uint64_t draws;
static double uniform(void) { return random_uniform(0, draws++); }

static void ranking_equals_qsort(void **state) {
    (void)state;
    const double outliers[] = {0, -1e9, -INFINITY, INFINITY};
    for (size_t trial = 0; trial < 200; trial++) {
        const size_t count = 1 + trial * 3;
        const double levels = pow(10, (double)(trial % 5)); /* Few of them make ties. */
        AUTO_FREE struct extension *sorted = memory_new(count, sizeof *sorted);
        AUTO_FREE struct extension *expected = memory_new(count, sizeof *expected);
        for (size_t i = 0; i < count; i++) {
            const double score = i == 1 ? outliers[trial % 4] : floor(uniform() * levels);
            sorted[i] = expected[i] = (struct extension){(int32_t)i % 3, -(int32_t)i, score, 0};
        }
        ranking_sort(sorted, count);
        qsort(expected, count, sizeof *expected, ranking_compare);
        assert_memory_equal(sorted, expected, count * sizeof *sorted);
    }
}

/* Largest first, in quarters so that many tie, and thinner at the top as a model's are. */
static struct top_logits random_logits(struct token_logit *logits) {
    double logit = 0, sum = 0;
    for (int32_t id = 0; id < VOCAB; id++) {
        logit += log(1 - uniform()) / (id + 1);
        logits[id] = (struct token_logit){id, round(4 * logit) / 4};
        sum += exp(logits[id].logit);
    }
    return (struct top_logits){log(sum), logits, 0, VOCAB};
}

static void floors_leave_a_few_logits_a_beam_and_change_nothing(void **state) {
    (void)state;
    static struct token_logit logits[MOST_BEAMS][VOCAB];
    for (int32_t beams = 16; beams <= MOST_BEAMS; beams *= 2) {
        const struct search_rules rules = {.beams = beams,
                                           .candidates = 1,
                                           .max_tokens = STEPS + 1,
                                           .end_id = VOCAB,
                                           .first_id = -1,
                                           .repetition_penalty = 1};
        struct search whole, floored;
        search_create(&whole, &rules), search_create(&floored, &rules);
        search_begin(&whole, 0), search_begin(&floored, 0);
        int64_t looked_at = 0;
        for (int step = 0; step < STEPS; step++) {
            struct top_logits tops[MOST_BEAMS];
            double floors[MOST_BEAMS];
            const int32_t live = whole.live_count;
            for (int32_t i = 0; i < live; i++) tops[i] = random_logits(logits[i]);
            search_advance(&whole, tops);
            for (int32_t i = 0; i < live; i++) tops[i].count = FEW;
            search_floors(&floored, tops, floors);
            for (int32_t i = 0; i < live; i++) {
                int32_t above = 0;
                while (above < 2 * beams && logits[i][above].logit > (float)floors[i]) above++;
                looked_at += tops[i].count = above;
            }
            search_advance(&floored, tops);
            assert_int_equal(floored.live_count, beams);
            for (int32_t i = 0; i < beams; i++)
                assert_memory_equal(floored.live[i].ids, whole.live[i].ids,
                                    (size_t)(step + 1) * sizeof(int32_t));
        }
        assert_in_range(looked_at, 2 * beams * STEPS, 5 * beams * STEPS);
        search_destroy(&whole), search_destroy(&floored);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranking_equals_qsort),
        cmocka_unit_test(floors_leave_a_few_logits_a_beam_and_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
