/* table.h: reads the rows of a CSV, TSV, JSON Lines, JSON or text file, one at a time. */
#pragma once
#include "base/data_files.h"
#include "base/tensor.h"

#include <stdint.h>

struct table;

struct table_request {
    const struct data_files *files; /* Read one after another. */
    const char *setting;            /* The key that names the files, or NULL; see splits.h. */
    /* With a count, only this one of so many runs of each file's rows, where its kind has slices.
     */
    struct range slice;
    const char *records;               /* The path to the rows of a nested JSON file, or NULL. */
    const char *encoding;              /* Of a file with no byte order mark; NULL for UTF-8. */
    const struct string_list *columns; /* Of a table with no header; may be empty or NULL. */
    bool keeps_blank_rows;      /* Blank lines of text, and rows of empty cells, need outputs. */
    const struct trec_run *run; /* If given, its pairs are the rows, and `files` are not read. */
    /* The patterns that table_values will be asked for. They let a header be found under a title,
     * and a missing column be refused at once. */
    const char *const *patterns;
    size_t pattern_count;
    /* So many of the first patterns are text for the model. They refuse a null, and a list for
     * which the pattern has no brackets. */
    size_t strict_count;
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

/* The bytes that field number `field` of that pattern takes in the first of those texts. */
struct range table_field_span(const struct table *table, size_t field);

/* Where the current row starts. */
struct table_place {
    const char *path;
    int64_t line;
};
struct table_place table_place(const struct table *table);
