#include "base/memory.h"
#include "base/random.h"
#include "metrics/bootstrap.h"
#include "metrics/significance.h"
#include "unit.h"

#include <math.h>

enum { TRIALS = 1000, INPUTS = 40, RESAMPLES = 100, MOST_RUNS = 5, WIDTH = 1 + RESAMPLES };

/* An input's score is a sum of normal effects. These are the deviations that each gives to a run's
 * mean: its seed, the inputs that suit its system, and the inputs that suit its seed. */
struct study {
    size_t runs[2];
    double seed[2], system_by_input, seed_by_input;
    int least_found;
};

static void draw_system(double *scores, const struct study *study, size_t side, uint64_t trial) {
    const uint64_t system = random_bits(trial, 1 + side);
    for (size_t run = 0; run < study->runs[side]; run++) {
        const uint64_t seed = random_bits(system, INPUTS + run);
        double values[INPUTS];
        for (size_t i = 0; i < INPUTS; i++)
            values[i] = 20 * random_normal(random_bits(trial, 0), i) +
                        study->seed[side] * random_normal(seed, INPUTS) +
                        sqrt(INPUTS) * (study->system_by_input * random_normal(system, i) +
                                        study->seed_by_input * random_normal(seed, i));
        bootstrap_mean(scores + run * WIDTH, RESAMPLES, values, INPUTS);
    }
}

static double standard_error(const struct study *study) {
    double variance = 2 * pow(study->system_by_input, 2);
    for (size_t side = 0; side < 2; side++)
        variance +=
            (pow(study->seed[side], 2) + pow(study->seed_by_input, 2)) / (double)study->runs[side];
    return sqrt(variance);
}

static void equal_systems_seldom_differ_and_four_standard_errors_mostly_do(void **state) {
    (void)state;
    static const struct study studies[] = {
        {{3, 3}, {2, 2}, 0.5, 1, 800},
        {{3, 3}, {0, 0}, 0, 1, 800},
        {{3, 3}, {0.3, 0.3}, 1, 0.3, 800},
        {{5, 5}, {4, 2}, 0, 0.2, 800},
        {{5, 1}, {2, 2}, 0.5, 1, 800},
        {{3, 3}, {3, 3}, 0, 0.3, 700}, /* Nearly Welch's test, whose power here is 75%. */
    };
    for (const struct study *study = studies; study < studies + COUNT_OF(studies); study++) {
        int false_alarms = 0, found = 0, misled = 0;
        for (uint64_t trial = 0; trial < TRIALS; trial++) {
            double scores[2][MOST_RUNS * WIDTH];
            struct system_scores sides[2];
            for (size_t side = 0; side < 2; side++) {
                draw_system(scores[side], study, side, trial);
                sides[side] =
                    (struct system_scores){scores[side], study->runs[side], RESAMPLES, true};
            }
            false_alarms += significance_over_seeds(sides[0], sides[1], INPUTS).p < 0.05;
            misled += significance_paired_bootstrap(sides[0], sides[1]).p < 0.05;
            for (size_t i = 0; i < study->runs[0] * WIDTH; i++)
                scores[0][i] += 4 * standard_error(study);
            found += significance_over_seeds(sides[0], sides[1], INPUTS).p < 0.05;
        }
        print_message("%d false alarms (%d by the bootstrap alone), %d found\n", false_alarms,
                      misled, found);
        assert_in_range(false_alarms, 0, 70);
        assert_in_range(found, study->least_found, TRIALS);
        if (study->seed[0] > 1) assert_in_range(misled, 200, TRIALS);
    }
}

static void a_system_does_not_differ_from_itself(void **state) {
    (void)state;
    double scores[2 * WIDTH];
    draw_system(scores, &(struct study){{2}, {1}, 1, 1, 0}, 0, 0);
    const struct system_scores one = {scores, 1, RESAMPLES, true},
                               two = {scores, 2, RESAMPLES, true};
    assert_true(significance_paired_bootstrap(one, one).p == 1);
    assert_true(significance_over_seeds(two, two, INPUTS).p == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_systems_seldom_differ_and_four_standard_errors_mostly_do),
        cmocka_unit_test(a_system_does_not_differ_from_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
