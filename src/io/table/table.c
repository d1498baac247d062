#include "io/table/table.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/stop.h"
#include "io/table/binary.h"
#include "io/table/notes.h"
#include "io/table/reader.h"
#include "io/table/splits.h"
#include "io/table/template.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct table {
    const struct table_request *request;
    struct pattern *patterns;
    struct string_list fields, paths;
    size_t next_path;
    const struct table_reader *reader; /* NULL when no file is open. */
    struct table_file file;
    struct buffer text;
};

static const struct table_reader *const reader_of[] = {
    [TABLE_CSV] = &delimited_reader, [TABLE_TSV] = &delimited_reader,
    [TABLE_JSON] = &json_reader,     [TABLE_JSON_LINES] = &json_reader,
    [TABLE_TEXT] = &text_reader,     [TABLE_PARQUET] = &json_reader,
    [TABLE_ARROW] = &json_reader,    [TABLE_TFRECORD] = &json_reader,
};

static status add_path(struct string_list *paths, const char *path) {
    if (path_is_folder(path))
        return fail(STATUS_BAD_INPUT, "%s: is a folder. Name its files, as in \"%s/*.csv\".", path,
                    path);
    struct stat info;
    if (access(path, R_OK) != 0 || stat(path, &info) != 0)
        return fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", path, strerror(errno));
    if (!S_ISREG(info.st_mode)) /* Every rank reads it, and most read it twice. */
        return fail(STATUS_BAD_INPUT, "%s: this is a pipe or a device. Save the data as a file.",
                    path);
    enum table_kind kind;
    TRY(table_kind_of(&kind, path));
    string_list_add(paths, path);
    return OK;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Sorts by bytes, not by the locale, because the order of rows is part of a run. */
static status add_matches(struct string_list *paths, const char *name) {
    if (!strpbrk(name, "*?[\\") || path_exists(name)) return add_path(paths, name);
    glob_t matches = {0};
    status result = OK;
    if (glob(name, GLOB_NOSORT, NULL, &matches) == 0)
        qsort(matches.gl_pathv, matches.gl_pathc, sizeof *matches.gl_pathv, compare_paths);
    else
        result = fail(STATUS_BAD_INPUT, "%s: no file matches this pattern.", name);
    for (size_t i = 0; i < matches.gl_pathc && result.code == STATUS_OK; i++)
        result = add_path(paths, matches.gl_pathv[i]);
    globfree(&matches);
    return result;
}

status table_list_files(struct string_list *paths, const struct string_list *files,
                        const char *setting) {
    for (size_t i = 0; i < files->count; i++) {
        AUTO(string_list_free) struct string_list shards = {0};
        TRY(splits_list_shards(&shards, files->items[i], setting));
        for (size_t j = 0; j < shards.count; j++) TRY(add_path(paths, shards.items[j]));
        if (shards.count == 0) TRY(add_matches(paths, files->items[i]));
    }
    return OK;
}

static void close_file(struct table *table) {
    if (table->reader) table->reader->close(&table->file);
    table->reader = NULL;
    lines_close(table->file.lines);
    table->file.lines = NULL;
    binary_close(table->file.binary);
    table->file.binary = NULL;
}

static status open_next_file(struct table *table) {
    if (table->next_path == table->paths.count) return OK;
    struct table_file *file = &table->file;
    *file = (struct table_file){.path = table->paths.items[table->next_path++],
                                .records = table->request->records,
                                .slice = table->request->slice,
                                .fields = &table->fields};
    TRY(table_kind_of(&file->kind, file->path));
    if (table_kind_is_binary(file->kind))
        TRY(binary_open(&file->binary, file));
    else
        TRY(lines_open(&file->lines, file->path,
                       file->kind == TABLE_JSON ? TABLE_DOCUMENT_LIMIT : TABLE_ROW_LIMIT));
    table->reader = reader_of[file->kind];
    return table->reader->open(file);
}

static status start(struct table *table) {
    for (size_t i = 0; i < table->request->pattern_count; i++)
        TRY(pattern_parse(&table->patterns[i], table->request->patterns[i], &table->fields));
    TRY(table_list_files(&table->paths, table->request->files, table->request->setting));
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
    string_list_free(&table->paths);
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

/* Reads each field of the pattern; `count` becomes the number of texts that they make. */
static status read_fields(struct table *table, const struct pattern *pattern,
                          struct string_list *fields, size_t *count) {
    *count = 1;
    for (size_t i = 0; i < pattern->field_count; i++) {
        TRY(table->reader->values(&table->file, pattern->fields[i], &fields[i]));
        if (fields[i].count == 1) continue;
        if (*count > 1 && *count != fields[i].count)
            return table_refuse(table->file.path, table->file.row_line,
                                "the template takes %zu values from %s but %zu from an earlier "
                                "field. Choose one of each, as in {answers[0].text}.",
                                fields[i].count,
                                excerpt_of(table->fields.items[pattern->fields[i]]).text, *count);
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
    string_list_free(values);
    const status result = fill_template(table, chosen, fields, values);
    for (size_t i = 0; i < chosen->field_count; i++) string_list_free(&fields[i]);
    return result;
}
