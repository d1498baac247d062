/* reader.h: one open data file, and what the reader of each format does with it. */
#pragma once
#include "base/data_files.h"
#include "base/tensor.h"
#include "io/table/kinds.h"
#include "io/table/lines.h"

/* docs/reference/data.md states these. */
enum {
    TABLE_DOCUMENT_LIMIT = 256 << 20, /* Bytes of a JSON value that is loaded whole. */
    TABLE_COLUMN_LIMIT = 1 << 14,
    TABLE_DEPTH_LIMIT = 64, /* Lists and objects inside each other. */
    TABLE_TITLE_LIMIT = 20, /* Lines with text above a header. */
};

struct table_file {
    const char *path;
    struct data_files parallel; /* Borrowed. With columns, `path` is only the first file. */
    enum table_kind kind;
    const struct string_list *fields; /* The columns or paths that will be asked for. */
    /* These six as in table_request. */
    const char *records, *encoding;
    const struct string_list *columns;
    struct range slice;
    bool keeps_blank_rows;
    const struct trec_run *run;
    struct lines *lines;   /* For a reader to open, if it reads lines. */
    struct binary *binary; /* Of a binary format. */
    int64_t row_line;      /* Where the current row starts; in a binary format, the row's number. */
    int64_t empty_rows, first_empty_line;
    bool has_rows;
    void *state; /* The reader's own. */
};

struct table_reader {
    status (*open)(struct table_file *file);
    status (*next)(struct table_file *file, bool *more);
    /* Fills `values` with the row's texts for one of the file's fields: NULL for a null, and none
     * for an empty list. */
    status (*values)(struct table_file *file, size_t field, struct string_list *values);
    /* Follows every open, even one that failed. */
    void (*close)(struct table_file *file);
};

extern const struct table_reader delimited_reader, json_reader, text_reader, parallel_reader,
    fasta_reader;

static inline void table_file_count_empty_row(struct table_file *file) {
    if (file->empty_rows++ == 0) file->first_empty_line = file->row_line;
}

/* Gives the next line that is not blank, or NULL, and starts the row there. */
static inline status table_file_start_row(struct table_file *file, const char **line) {
    for (;;) {
        TRY(lines_next(file->lines, line));
        file->row_line = lines_number(file->lines);
        if (!*line || !line_is_blank(*line)) return OK;
        table_file_count_empty_row(file);
    }
}
