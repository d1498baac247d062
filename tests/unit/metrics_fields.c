#include "metrics/metrics.h"
#include "unit.h"

static void only_the_scores_of_metrics_are_their_fields(void **state) {
    (void)state;
    assert_string_equal(metrics_reporting("rougeLsum"), "rouge");
    assert_string_equal(metrics_reporting("bleu"), "bleu");
    assert_null(metrics_reporting("rouge"));
    assert_null(metrics_reporting("loss"));
}

static void bytes_that_are_not_utf8_score_as_replacement_characters(void **state) {
    (void)state;
    const struct string_list names = {.items = (char *[]){"chrf"}, .count = 1};
    const struct string_list references = {.items = (char *[]){"ab\ufffdyz"}, .count = 1};
    struct metrics *metrics = metrics_create(&names, BLEU_13A);
    metrics_add(metrics, "ab\xe2yz", &references);
    struct score scores[METRICS_MOST_SCORES];
    assert_int_equal(metrics_scores(metrics, scores), 1);
    assert_true(scores[0].value == 100);
    metrics_destroy(metrics);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_scores_of_metrics_are_their_fields),
        cmocka_unit_test(bytes_that_are_not_utf8_score_as_replacement_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
