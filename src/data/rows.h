/* rows.h: reads files as the [data] table describes them. */
#pragma once
#include "data/dataset.h"
#include "format/table.h"

/* A table with the texts of its current row. */
struct rows {
    struct table *table;
    struct table_request request;
    bool has_targets;
    struct string_list sources; /* The first one counts. */
    struct string_list targets; /* The first one is trained on; all are references. */
    struct string_list *columns;
    size_t column_count;
};

/* `columns` are further patterns to read. Close `rows` whether or not this fails. */
status rows_open(struct rows *rows, const struct settings *settings,
                 const struct string_list *files, bool with_targets, char *const *columns,
                 size_t column_count);
status rows_next(struct rows *rows, bool *more);
void rows_close(struct rows *rows);

/* Reads and tokenizes data.train. */
status rows_read_training(struct dataset *out, const struct settings *settings,
                          const struct tokenizer *tokenizer);

/* What is decoded in an evaluation: one row, or the rows that agree in eval.group_by. */
struct eval_input {
    int64_t row; /* The first of them. */
    char *source;
    struct string_list references;
};

struct validation {
    struct dataset dataset;
    struct eval_input *inputs; /* Only when a metric needs predictions. */
    size_t input_count, input_capacity;
};

/* Reads and tokenizes data.validation as [eval] asks. Free `out` whether or not this fails. */
status rows_read_validation(struct validation *out, const struct settings *settings,
                            const struct tokenizer *tokenizer);
void validation_free(struct validation *validation);
