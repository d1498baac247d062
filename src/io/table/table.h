/* table.h: reads the rows of a CSV, TSV, JSON Lines, JSON or text file, one at a time. */
#pragma once
#include "base/status.h"
#include "base/strings.h"
#include "base/tensor.h"

#include <stdint.h>

struct table;

struct table_request {
    const struct string_list *files; /* Files or globs, read one after another. */
    const char *setting;             /* The key that names the files, or NULL; see splits.h. */
    /* With a count, only this one of so many runs of each file's rows; see table_kind_has_slices.
     */
    struct range slice;
    const char *records; /* The path to the rows of a nested JSON file, or NULL. */
    /* The patterns that table_values will be asked for. They let a header be found under a title,
     * and a missing column be refused at once. */
    const char *const *patterns;
    size_t pattern_count;
};

/* The request must outlive the table. */
status table_open(struct table **out, const struct table_request *request);
/* Accepts NULL. */
void table_close(struct table *table);
/* Moves to the next row; `more` is false after the last. */
status table_next(struct table *table, bool *more);
/* Replaces `values` with the row's UTF-8 texts for pattern number `pattern`: at least one. A
 * pattern is a column, a path ("answers[].text", which may give several) or a template of them
 * ("question: {question}"). */
status table_values(struct table *table, size_t pattern, struct string_list *values);

/* Appends the files that `files` name, in reading order, with globs and folders expanded. */
status table_list_files(struct string_list *paths, const struct string_list *files,
                        const char *setting);
