/* tsv_quotes.h: the cells of a TSV row. pandas and Excel quote a cell that needs it, as in CSV, but
 * most programs write quotes as ordinary characters. One reader takes both. */
#pragma once
#include "io/table/reader.h"

/* What a file shows of the program that wrote it. */
struct tsv_habits {
    bool quotes;      /* A cell cannot be read but as quoted. */
    bool bare_quotes; /* A cell has a quote that no quoting would leave. */
    bool bare_commas; /* Excel would have quoted that cell. */
};

/* Learns from the start of the rows, of `width` cells each, and leaves them to be read. */
status tsv_survey(struct tsv_habits *habits, struct table_file *file, size_t width);
/* Replaces `cells` with those of the row that starts with `line`, reading on as far as a quoted
 * cell goes. A quote that makes no such cell in a row of `width` is an ordinary character. */
status tsv_split(struct string_list *cells, struct tsv_habits *habits, struct table_file *file,
                 const char *line, size_t width);
