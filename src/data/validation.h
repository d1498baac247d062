/* validation.h: one task's validation rows or test rows, in host memory. */
#pragma once
#include "data/objective.h"
#include "grid/grid.h"

/* What is decoded in an evaluation: one row, or the rows that agree in eval.group_by. */
struct eval_input {
    int64_t row, line; /* Of the first of them. */
    char *source;
    struct string_list references;
    struct string_list choices; /* Empty where every row has the same. */
    bool *truncated_choices;
    struct string_list columns; /* Its values of eval.keep, then of eval.breakdown. */
    char *query;                /* For mrr and ndcg: its value of eval.group_by. */
};

struct validation {
    const char *key; /* The setting that names the files. */
    const struct data_files *files;
    struct dataset rows;
    struct dataset texts; /* Under a pretraining objective: what the rows were cut from. */
    struct stats stats;
    struct eval_input *inputs; /* Only for metrics besides the loss, or a breakdown. */
    size_t input_count, input_capacity;
    size_t *row_inputs, row_inputs_capacity; /* With inputs: the one that each row belongs to. */
    struct dataset choices; /* Each input's source, with its data.choices as several targets. */
    struct stats choice_stats;
    int64_t choice_count, most_choices; /* Of all inputs, and of one. */
    status numeric;      /* Fails if a reference cannot be correlated with a prediction. */
    int64_t late_rows;   /* Past eval.max_rows. They only add references to their groups. */
    uint64_t held_below; /* For the training rows' row_format. */
    int64_t held_bytes;  /* Of the held-out texts, which were in memory while they were read. */
};

/* Reads and tokenizes data.validation, or what data.validation_split holds out, as [eval] asks. A
 * pretraining objective's noise is the same in every evaluation and every run. Collective over all
 * ranks. Free `out` whether or not this fails. */
status validation_read(struct validation *out, const struct grid *grid,
                       const struct data_settings *data, const struct eval_settings *eval,
                       const struct objective *objective);
/* The same for all of data.test. */
status validation_read_test(struct validation *out, const struct grid *grid,
                            const struct data_settings *data, const struct eval_settings *eval,
                            const struct objective *objective);
void validation_free(struct validation *validation);
/* The host memory that the rows and an evaluation of them take on a rank, at most. */
int64_t validation_bytes(const struct validation *validation, int64_t decoded_tokens);
