/* bootstrap.h: a score over inputs that are drawn with replacement. The draws depend only on the
 * number of inputs, so the resamples of any two systems are paired.
 *
 * Each function writes 1 + `resamples` scores, of which the first is that of the inputs as given.
 */
#pragma once
#include "metrics/metrics.h"

struct answered_input {
    const char *prediction;
    struct string_list references; /* At least one. */
};

struct answers {
    const struct answered_input *inputs;
    size_t count;
    enum bleu_tokenizer tokenizer;
};

void bootstrap_mean(double *scores, size_t resamples, const double *values, size_t count);
/* Of a field of an eval object. False for one that texts do not decide, such as "loss". */
bool bootstrap_field(double *scores, size_t resamples, const char *field, struct answers answers);
