/* validation.h: one task's validation rows, in host memory. */
#pragma once
#include "data/objective.h"

/* What is decoded in an evaluation: one row, or the rows that agree in eval.group_by. */
struct eval_input {
    int64_t row; /* The first of them. */
    char *source;
    struct string_list references;
};

struct validation {
    struct dataset rows;
    struct dataset texts; /* Under a pretraining objective: what the rows were cut from. */
    struct stats stats;
    struct eval_input *inputs; /* Only when a metric needs predictions. */
    size_t input_count, input_capacity;
};

/* Reads and tokenizes data.validation as [eval] asks. A pretraining objective's noise is the same
 * in every evaluation and every run. Free `out` whether or not this fails. */
status validation_read(struct validation *out, const struct data_settings *data,
                       const struct eval_settings *eval, const struct objective *objective);
void validation_free(struct validation *validation);
