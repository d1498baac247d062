/* significance.h: whether two systems' scores differ by more than chance. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct system_scores {
    const double *scores; /* For each run, the 1 + resamples scores of bootstrap.h. */
    size_t runs, resamples;
    bool has_seed; /* False for outputs that are simply given, and so have no spread over seeds. */
};

struct verdict {
    double difference, standard_error; /* The system's mean less the baseline's. */
    double p;                          /* NAN where the scores cannot tell. */
};

/* sacreBLEU's test of two single runs, which covers only the choice of inputs. */
struct verdict significance_paired_bootstrap(struct system_scores system,
                                             struct system_scores baseline);
/* A two-sided t-test that covers seeds and inputs. One side at least has several runs. With 0
 * `inputs` it ignores the resamples, and is Welch's test over the seeds. */
struct verdict significance_over_seeds(struct system_scores system, struct system_scores baseline,
                                       size_t inputs);
