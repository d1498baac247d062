/* writer.h: writes prediction records as JSON Lines, CSV, TSV or text. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <stdint.h>

enum records_format { RECORDS_JSONL, RECORDS_CSV, RECORDS_TSV, RECORDS_TEXT };
enum field_kind { FIELD_TEXT, FIELD_INTEGER, FIELD_REAL, FIELD_BOOL, FIELD_JSON };

struct field {
    const char *name;
    enum field_kind kind;
    const char *text; /* For FIELD_TEXT, and for FIELD_JSON a JSON list or object. */
    int64_t integer;  /* For FIELD_INTEGER and FIELD_BOOL. */
    double real;
};

/* By the extension: .jsonl, .csv, .tsv or .txt. Others are refused. */
status records_format_of(enum records_format *out, const char *path);
/* Appends the line of names with which a CSV or TSV file starts; nothing for the others. */
void records_header(struct buffer *out, enum records_format format, const struct field *fields,
                    size_t count);
/* Appends one record with its line end. Only a CSV record may span lines. RECORDS_TEXT holds the
 * field called "prediction" or, without one, "log_probability". */
void records_append(struct buffer *out, enum records_format format, const struct field *fields,
                    size_t count);
/* The text of a CSV or TSV cell, without the apostrophe that kept a spreadsheet from running it. */
const char *records_unescape(enum records_format format, const char *cell);
/* A new string for a kept column: its one value, or a JSON list of several. */
char *records_text_of(const struct string_list *values);

/* Appends `text` as a JSON string, in its quotes. Bytes that are not UTF-8 become U+FFFD. */
void json_append_string(struct buffer *out, const char *text);
/* Appends a JSON list of such strings. */
void json_append_strings(struct buffer *out, const struct string_list *texts);
