/* row_record.h: a row's record in predict.output, as JSON Lines, CSV, TSV or text. */
#pragma once
#include "infer/chunk.h"
#include "io/table/writer.h"
#include "settings/settings.h"

/* Refuses a format that cannot be written, and a kept column that is named as one of `own_fields`,
 * which NULL ends. A record that `has_lists` needs more than a .txt file. */
status row_record_check(const struct settings *settings, const char *const *own_fields,
                        bool has_lists);
enum records_format row_record_format(const struct settings *settings);
/* The record is the row's number, its first columns as predict.keep names them, and `results`. */
void row_record_write(struct chunk_row *row, const struct settings *settings,
                      const struct field *results, size_t result_count);
/* Adds an object to the JSON list in `list`, which starts empty. */
void row_record_add_to_list(struct buffer *list, const struct field *fields, size_t count);
