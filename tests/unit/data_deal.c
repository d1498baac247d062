/* Dealing rows to DP ranks and micro-batches, on seeded random batches. */
#include "unit.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"
#include "data/batch/deal.h"

enum { TRIALS = 2000, MOST_ROWS = 60, MOST_REPLICAS = 5, MOST_MICROS = 3 };

static uint64_t draws;
static int32_t up_to(int32_t most) {
    return 1 + (int32_t)(random_bits(0, draws++) % (uint64_t)most);
}

struct trial {
    struct example rows[MOST_ROWS];
    int32_t count;
    struct batch_plan plan;
};

/* Its bounds are as tight as they can be. Rows that are long on only one side fill bins early. */
static struct trial random_trial(void) {
    struct trial trial = {.count = up_to(MOST_ROWS)};
    const struct lengths most = {up_to(40), up_to(40)};
    struct batch_bounds bounds = {.rows = trial.count};
    for (int32_t i = 0; i < trial.count; i++) {
        const struct lengths row = {up_to(2) == 1 ? most.source : up_to(most.source),
                                    up_to(2) == 1 ? 1 : up_to(most.target)};
        trial.rows[i] = (struct example){.source_length = row.source, .target_length = row.target};
        bounds.longest = lengths_max(bounds.longest, row);
        bounds.tokens.source += row.source;
        bounds.tokens.target += row.target;
    }
    if (up_to(2) == 1) bounds.tokens = (struct lengths){0};
    const int replicas = up_to(MOST_REPLICAS), micros = up_to(MOST_MICROS);
    trial.plan = (struct batch_plan){trial.count,
                                     replicas,
                                     0,
                                     micros,
                                     batch_tokens_needed(bounds, replicas * micros),
                                     .cost = {up_to(3) - 1, 0.1 * up_to(50), .s_t = 0.01}};
    return trial;
}

static void every_row_goes_to_one_rank_and_no_micro_batch_overflows(void **state) {
    (void)state;
    for (int t = 0; t < TRIALS; t++) {
        struct trial trial = random_trial();
        struct batch_plan *plan = &trial.plan;
        int owners[MOST_ROWS] = {0};
        AUTO(deal_destroy) struct deal deal;
        deal_create(&deal, plan);
        for (; plan->replica < plan->replicas; plan->replica++) {
            deal_rows(&deal, trial.rows, trial.count);
            const int32_t *row = deal.own.rows;
            for (int micro = 0; micro < plan->micro_count; micro++) {
                struct lengths tokens = {0};
                for (int32_t i = 0; i < deal_own_bin(&deal, micro)->rows; i++, row++) {
                    owners[*row]++;
                    tokens.source += trial.rows[*row].source_length;
                    tokens.target += trial.rows[*row].target_length;
                }
                assert_true(tokens.source <= plan->tokens.source);
                assert_true(tokens.target <= plan->tokens.target);
            }
            assert_int_equal(row - deal.own.rows, deal.own.count);
        }
        for (int32_t i = 0; i < trial.count; i++) assert_int_equal(owners[i], 1);
    }
}

static double cost_of(const struct trial *trial, int32_t row) {
    return row_cost_of(trial->plan.cost, (struct lengths){trial->rows[row].source_length,
                                                          trial->rows[row].target_length});
}

static void with_room_to_spare_the_costliest_row_goes_to_the_lightest_bin(void **state) {
    (void)state;
    for (int t = 0; t < TRIALS; t++) {
        struct trial trial = random_trial();
        trial.plan.tokens = (struct lengths){INT32_MAX, INT32_MAX};
        AUTO(deal_destroy) struct deal deal;
        deal_create(&deal, &trial.plan);
        deal_rows(&deal, trial.rows, trial.count);

        bool is_dealt[MOST_ROWS] = {0};
        double loads[MOST_REPLICAS * MOST_MICROS] = {0};
        for (int32_t turn = 0; turn < trial.count; turn++) {
            int32_t row = -1, bin = 0;
            for (int32_t i = 0; i < trial.count; i++)
                if (!is_dealt[i] && (row < 0 || cost_of(&trial, i) > cost_of(&trial, row))) row = i;
            for (int32_t i = 0; i < trial.plan.replicas * trial.plan.micro_count; i++)
                if (loads[i] < loads[bin]) bin = i;
            assert_int_equal(deal.bin_of[row], bin);
            is_dealt[row] = true;
            loads[bin] += cost_of(&trial, row);
        }
    }
}

/* Half of the bins fill up while they are the lightest. To look at those again for each row would
 * take 10^11 steps. */
static void the_largest_batch_is_dealt_to_half_a_million_bins(void **state) {
    (void)state;
    enum { ROWS = 1 << 20, BINS = ROWS / 2 };
    AUTO_FREE struct example *rows = memory_new(ROWS, sizeof *rows);
    for (int32_t i = 0; i < ROWS; i++)
        rows[i] = (struct example){.source_length = 8, .target_length = i < BINS / 2 ? 8 : 1};
    const struct batch_plan plan = {ROWS, 1, 0, BINS, .tokens = {16, 16}, .cost.t = 1};
    AUTO(deal_destroy) struct deal deal;
    deal_create(&deal, &plan);
    deal_rows(&deal, rows, ROWS);
    for (int micro = 0; micro < BINS; micro++)
        assert_int_equal(deal_own_bin(&deal, micro)->rows, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_goes_to_one_rank_and_no_micro_batch_overflows),
        cmocka_unit_test(with_room_to_spare_the_costliest_row_goes_to_the_lightest_bin),
        cmocka_unit_test(the_largest_batch_is_dealt_to_half_a_million_bins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
