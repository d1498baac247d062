#include "infer/row_record.h"

#include "base/auto.h"
#include "base/memory.h"

#include <string.h>

status row_record_check(const struct settings *settings, const char *const *own_fields,
                        bool has_lists) {
    enum records_format format;
    TRY(status_within(records_format_of(&format, settings->predict.output), "%s: predict.output",
                      settings_place(settings, "predict.output")));
    for (const char *const *own = own_fields; *own; own++)
        if (string_list_has(&settings->predict.keep, *own))
            return settings_refuse(settings, "predict.keep",
                                   "predict.keep cannot hold \"%s\", which is a field of every "
                                   "record. Rename that column, or leave it out.",
                                   *own);
    const char *column = settings->predict.column;
    bool is_taken = string_list_has(&settings->predict.keep, column);
    for (const char *const *own = own_fields; *own; own++) is_taken |= strcmp(*own, column) == 0;
    if (is_taken && strcmp(column, "prediction") != 0)
        return settings_refuse(settings, "predict.column",
                               "a record has a field \"%s\" already. Choose another name for "
                               "predict.column, or leave it out of predict.keep.",
                               column);
    if (format != RECORDS_TEXT || !(settings->predict.keep.count || has_lists)) return OK;
    return settings_refuse(settings, "predict.output",
                           "a .txt file holds one text a row, so no kept columns and no further "
                           "candidates. End predict.output in .jsonl, .csv or .tsv.");
}

enum records_format row_record_format(const struct settings *settings) {
    enum records_format format = RECORDS_JSONL;
    records_format_of(&format, settings->predict.output);
    return format;
}

void row_record_write(struct chunk_row *row, const struct settings *settings,
                      const struct field *results, size_t result_count) {
    const struct string_list *names = &settings->predict.keep;
    AUTO(string_list_free) struct string_list kept = {0};
    AUTO_FREE struct field *fields = memory_new(1 + names->count + result_count, sizeof *fields);
    size_t count = 0;
    fields[count++] = (struct field){"row", FIELD_INTEGER, .integer = row->number};
    for (size_t i = 0; i < names->count; i++) {
        AUTO_FREE char *text = records_text_of(&row->columns[i]);
        string_list_add(&kept, text);
        fields[count++] = (struct field){names->items[i], FIELD_TEXT, .text = kept.items[i]};
    }
    memcpy(fields + count, results, result_count * sizeof *results);
    count += result_count;

    const enum records_format format = row_record_format(settings);
    for (size_t i = count - result_count; format != RECORDS_TEXT && i < count; i++)
        if (strcmp(fields[i].name, "prediction") == 0) fields[i].name = settings->predict.column;
    if (row->number == 0) records_header(&row->record, format, fields, count);
    records_append(&row->record, format, fields, count);
}

void row_record_add_to_list(struct buffer *list, const struct field *fields, size_t count) {
    if (list->size) list->size--; /* The closing bracket. */
    buffer_printf(list, list->size ? ", " : "[");
    records_append(list, RECORDS_JSONL, fields, count);
    list->bytes[list->size - 1] = ']'; /* In place of the line end. */
}
