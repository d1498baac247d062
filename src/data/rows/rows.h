/* rows.h: reads files as the [data] table describes them. */
#pragma once
#include "data/rows/dataset.h"
#include "grid/grid.h"
#include "io/table/table.h"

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
status rows_open(struct rows *rows, struct row_format format, const struct string_list *files,
                 bool with_targets, char *const *columns, size_t column_count);
status rows_next(struct rows *rows, bool *more);
void rows_close(struct rows *rows);
/* Refuses unless `files`, the value of the setting `key`, are the same for every rank. Collective
 * over all ranks. */
status rows_compare_files(const struct grid *grid, const struct string_list *files,
                          const char *key);
