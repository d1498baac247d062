#include "data/rows/rows.h"

#include "base/auto.h"
#include "base/memory.h"
#include "grid/compare.h"

#include <stdlib.h>

status rows_open(struct rows *rows, struct row_format format, const struct string_list *files,
                 bool with_targets, char *const *columns, size_t column_count) {
    const char **patterns = memory_new(2 + column_count, sizeof *patterns);
    size_t count = 0;
    patterns[count++] = format.source;
    if (with_targets) patterns[count++] = format.target;
    for (size_t i = 0; i < column_count; i++) patterns[count++] = columns[i];
    *rows = (struct rows){
        .request = {.files = files,
                    .setting = format.setting,
                    .slice = format.slice,
                    .records = format.records,
                    .patterns = patterns,
                    .pattern_count = count},
        .has_targets = with_targets,
        .columns = memory_new(column_count, sizeof *rows->columns),
        .column_count = column_count,
    };
    return table_open(&rows->table, &rows->request);
}

status rows_next(struct rows *rows, bool *more) {
    TRY(table_next(rows->table, more));
    if (!*more) return OK;
    size_t pattern = 0;
    TRY(table_values(rows->table, pattern++, &rows->sources));
    if (rows->has_targets) TRY(table_values(rows->table, pattern++, &rows->targets));
    for (size_t i = 0; i < rows->column_count; i++)
        TRY(table_values(rows->table, pattern++, &rows->columns[i]));
    return OK;
}

void rows_close(struct rows *rows) {
    table_close(rows->table);
    string_list_free(&rows->sources);
    string_list_free(&rows->targets);
    for (size_t i = 0; i < rows->column_count; i++) string_list_free(&rows->columns[i]);
    free(rows->columns);
    free((void *)rows->request.patterns);
    *rows = (struct rows){0};
}

status rows_compare_files(const struct grid *grid, const struct string_list *files,
                          const char *key) {
    AUTO(string_list_free) struct string_list paths = {0};
    AUTO_FREE char *what = string_format("the list of files in %s", key);
    TRY(grid_agree(grid, table_list_files(&paths, files, key)));
    return grid_compare_files(grid, &paths, what);
}
