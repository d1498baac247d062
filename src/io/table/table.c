#include "io/table/table.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/stop.h"
#include "io/table/binary.h"
#include "io/table/listing.h"
#include "io/table/notes.h"
#include "io/table/reader.h"
#include "io/table/template.h"
#include "io/table/trec.h"

#include <inttypes.h>
#include <string.h>

struct table {
    const struct table_request *request;
    struct pattern *patterns;
    struct string_list fields;
    struct data_files listed;
    size_t next_table;
    const struct table_reader *reader; /* NULL when no file is open. */
    struct table_file file;
    struct buffer text;
    struct range *spans; /* See table_field_span. */
    size_t span_capacity;
};

static const struct table_reader *const reader_of[] = {
    [TABLE_CSV] = &delimited_reader, [TABLE_TSV] = &delimited_reader,
    [TABLE_JSON] = &json_reader,     [TABLE_JSON_LINES] = &json_reader,
    [TABLE_TEXT] = &text_reader,     [TABLE_PARQUET] = &json_reader,
    [TABLE_ARROW] = &json_reader,    [TABLE_TFRECORD] = &json_reader,
    [TABLE_FASTA] = &fasta_reader,
};

static void close_file(struct table *table) {
    if (table->reader) table->reader->close(&table->file);
    table->reader = NULL;
    lines_close(table->file.lines);
    table->file.lines = NULL;
    binary_close(table->file.binary);
    table->file.binary = NULL;
}

static status open_next_file(struct table *table) {
    if (table->next_table == listing_table_count(&table->listed)) return OK;
    const struct table_request *request = table->request;
    const struct data_files files = listing_table(&table->listed, table->next_table++);
    struct table_file *file = &table->file;
    *file = (struct table_file){.path = files.paths.items[0],
                                .parallel = files,
                                .kind = listing_kind(&files),
                                .fields = &table->fields,
                                .records = request->records,
                                .encoding = request->encoding,
                                .columns = request->columns,
                                .slice = request->slice,
                                .keeps_blank_rows = request->keeps_blank_rows};
    if (table_kind_is_binary(file->kind)) TRY(binary_open(&file->binary, file));
    table->reader = files.columns.count ? &parallel_reader : reader_of[file->kind];
    return table->reader->open(file);
}

static status open_run(struct table *table) {
    const struct trec_run *run = table->request->run;
    table->file =
        (struct table_file){.path = run->paths.items[0], .fields = &table->fields, .run = run};
    table->reader = &trec_run_reader;
    return table->reader->open(&table->file);
}

static status start(struct table *table) {
    for (size_t i = 0; i < table->request->pattern_count; i++)
        TRY(pattern_parse(&table->patterns[i], table->request->patterns[i], &table->fields));
    if (table->request->run) return open_run(table);
    TRY(listing_make(&table->listed, table->request->files, table->request->setting));
    return open_next_file(table);
}

status table_open(struct table **out, const struct table_request *request) {
    struct table *table = memory_new(1, sizeof *table);
    table->request = request;
    table->patterns = memory_new(request->pattern_count + 1, sizeof *table->patterns);
    const status result = start(table);
    if (result.code != STATUS_OK) table_close(table);
    *out = result.code == STATUS_OK ? table : NULL;
    return result;
}

void table_close(struct table *table) {
    if (!table) return;
    close_file(table);
    for (size_t i = 0; i < table->request->pattern_count; i++) pattern_free(&table->patterns[i]);
    free(table->patterns);
    string_list_free(&table->fields);
    data_files_free(&table->listed);
    free(table->spans);
    buffer_free(&table->text);
    free(table);
}

static void note_what_was_skipped(const struct table_file *file) {
    if (!file->has_rows &&
        file->slice.first + 1 >= file->slice.count) /* The last has any odd row. */
        table_note(file->path, 1, "the file has no rows.");
    else if (file->empty_rows)
        table_note(file->path, file->first_empty_line, "skipped %" PRId64 " empty row%s.",
                   file->empty_rows, file->empty_rows == 1 ? "" : "s, the first on this line");
}

status table_next(struct table *table, bool *more) {
    *more = false;
    TRY(stop_check());
    while (table->reader) {
        TRY(table->reader->next(&table->file, more));
        table->file.has_rows |= *more;
        if (*more) break;
        note_what_was_skipped(&table->file);
        close_file(table);
        TRY(open_next_file(table));
    }
    return OK;
}

static status refuse_list(const struct table_file *file, const char *name, size_t count) {
    return table_refuse(
        file->path, file->row_line,
        "%s is a list of %zu values, and only the first would be read. Pick one with "
        "%.60s[0], or make one text of them with join(%.60s) or join(%.60s, \", \"). "
        "For a target with several right answers, write %.60s[].",
        excerpt_of(name).text, count, name, name, name, name);
}

/* Leaves at least one text, and no NULL. */
static status settle_missing(const struct table_file *file, const char *name, bool is_strict,
                             bool expects_list, struct string_list *values) {
    bool has_null = false;
    for (size_t i = 0; i < values->count; i++)
        if (!values->items[i]) has_null = true, values->items[i] = string_copy("");
    if (!has_null && values->count) return OK;
    if (is_strict && (has_null || !expects_list))
        return table_refuse(file->path, file->row_line,
                            "%s is %s, so this row lacks its text. Remove such rows, as pandas' "
                            "dropna does, or write \"\" where an empty text is meant.",
                            excerpt_of(name).text, has_null ? "null" : "an empty list");
    table_note(file->path, file->row_line, "%s is %s. Such values are read as empty text.",
               excerpt_of(name).text, has_null ? "null" : "an empty list");
    if (!values->count) string_list_add(values, "");
    return OK;
}

static void join_values(struct string_list *values, const char *separator) {
    AUTO(buffer_free) struct buffer joined = {0};
    for (size_t i = 0; i < values->count && joined.size <= TABLE_ROW_LIMIT; i++)
        buffer_printf(&joined, "%s%s", i ? separator : "", values->items[i]);
    string_list_free(values);
    string_list_add(values, buffer_text(&joined));
}

static status read_field(struct table *table, const struct pattern_field *field, bool is_strict,
                         struct string_list *values) {
    const char *name = table->fields.items[field->name];
    TRY(table->reader->values(&table->file, field->name, values));
    TRY(settle_missing(&table->file, name, is_strict, field->separator || strchr(name, '['),
                       values));
    if (field->separator) join_values(values, field->separator);
    if (values->count == 1 || !is_strict || strstr(name, "[]")) return OK;
    return refuse_list(&table->file, name, values->count);
}

/* Reads each field of the pattern; `count` becomes the number of texts that they make. */
static status read_fields(struct table *table, const struct pattern *pattern,
                          struct string_list *fields, size_t *count) {
    const bool is_strict = pattern < table->patterns + table->request->strict_count;
    *count = 1;
    for (size_t i = 0; i < pattern->field_count; i++) {
        TRY(read_field(table, &pattern->fields[i], is_strict, &fields[i]));
        if (fields[i].count == 1) continue;
        if (*count > 1 && *count != fields[i].count)
            return table_refuse(table->file.path, table->file.row_line,
                                "the template takes %zu values from %s but %zu from an earlier "
                                "field. Choose one of each, as in {answers[0].text}.",
                                fields[i].count,
                                excerpt_of(table->fields.items[pattern->fields[i].name]).text,
                                *count);
        *count = fields[i].count;
    }
    return OK;
}

static status fill_template(struct table *table, const struct pattern *pattern,
                            struct string_list *fields, struct string_list *values) {
    size_t count, total = 0;
    TRY(read_fields(table, pattern, fields, &count));
    for (size_t value = 0; value < count; value++) {
        buffer_clear(&table->text);
        for (size_t i = 0; i <= pattern->field_count; i++) {
            const char *literal = pattern->literals.items[i];
            buffer_append(&table->text, literal, strlen(literal));
            if (i == pattern->field_count) break;
            const char *field = fields[i].items[fields[i].count > 1 ? value : 0];
            if (value == 0)
                table->spans[i] = (struct range){(int64_t)table->text.size, (int64_t)strlen(field)};
            buffer_append(&table->text, field, strlen(field));
        }
        total += table->text.size;
        if (total > TABLE_ROW_LIMIT)
            return table_refuse(table->file.path, table->file.row_line,
                                "the text of this row is longer than the limit of %s.",
                                human_bytes(TABLE_ROW_LIMIT).text);
        string_list_add(values, buffer_text(&table->text));
    }
    return OK;
}

status table_values(struct table *table, size_t pattern, struct string_list *values) {
    REQUIRE(table->reader && pattern < table->request->pattern_count);
    const struct pattern *chosen = &table->patterns[pattern];
    AUTO_FREE struct string_list *fields = memory_new(chosen->field_count, sizeof *fields);
    table->spans = memory_reserve(table->spans, &table->span_capacity, chosen->field_count,
                                  sizeof *table->spans);
    string_list_free(values);
    const status result = fill_template(table, chosen, fields, values);
    for (size_t i = 0; i < chosen->field_count; i++) string_list_free(&fields[i]);
    return result;
}

struct range table_field_span(const struct table *table, size_t field) {
    return table->spans[field];
}

struct table_place table_place(const struct table *table) {
    return (struct table_place){table->file.path, table->file.row_line};
}
