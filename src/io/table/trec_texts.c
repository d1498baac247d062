/* trec_texts.c: picks the texts of a run's queries and documents from a whole collection. */
#include "io/table/trec.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/stop.h"
#include "io/table/listing.h"
#include "io/table/notes.h"
#include "io/table/table.h"

#include <string.h>

static status keep_text(struct trec_ids *ids, int32_t number, const char *text,
                        struct table_place place) {
    if (!ids->texts[number]) ids->texts[number] = string_copy(text);
    if (strcmp(ids->texts[number], text) == 0) return OK;
    return table_refuse(place.path, place.line,
                        "the id %s has another text earlier. Give each text an id of its own.",
                        excerpt_of(ids->ids[number]).text);
}

/* MS MARCO's files have no header, and their quotes are text. */
static status read_lines(struct trec_ids *ids, struct lines *lines, const char *path) {
    for (const char *line;;) {
        TRY(stop_check());
        TRY(lines_next(lines, &line));
        if (!line) return OK;
        const size_t length = strcspn(line, "\t");
        if (!line[length] && !line_is_blank(line))
            return table_refuse(path, lines_number(lines),
                                "this line has no tab between an id and its text. Correct it or, "
                                "for a table with a header, name the column of ids in "
                                "rank.query_id or rank.document_id.");
        AUTO_FREE char *id = string_format("%.*s", (int)length, line);
        const int32_t number = trec_ids_find(ids, id);
        if (number >= 0)
            TRY(keep_text(ids, number, line + length + 1,
                          (struct table_place){path, lines_number(lines)}));
    }
}

static status read_rows(struct trec_ids *ids, struct table *table) {
    AUTO(string_list_free) struct string_list values = {0};
    for (bool more;;) {
        TRY(table_next(table, &more));
        if (!more) return OK;
        TRY(table_values(table, 0, &values));
        const int32_t number = trec_ids_find(ids, values.items[0]);
        if (number < 0) continue;
        TRY(table_values(table, 1, &values));
        TRY(keep_text(ids, number, values.items[0], table_place(table)));
    }
}

static status read_table(struct trec_ids *ids, struct trec_texts texts, struct data_files files) {
    if (!texts.id && listing_kind(&files) == TABLE_TSV) {
        struct lines *lines;
        TRY(lines_open(&lines, files.paths.items[0], texts.encoding, false));
        const status read = read_lines(ids, lines, files.paths.items[0]);
        lines_close(lines);
        return read;
    }
    const char *const patterns[] = {texts.id ? texts.id : "_id", texts.text};
    const struct table_request request = {.files = &files,
                                          .encoding = texts.encoding,
                                          .patterns = patterns,
                                          .pattern_count = COUNT_OF(patterns),
                                          .strict_count = COUNT_OF(patterns)};
    struct table *table;
    status read = table_open(&table, &request);
    if (read.code == STATUS_OK) read = read_rows(ids, table);
    table_close(table);
    return read;
}

static status read_texts(struct trec_ids *ids, struct trec_texts texts) {
    AUTO(data_files_free) struct data_files listed = {0};
    TRY(listing_make(&listed, texts.files, texts.setting));
    ids->texts = memory_new(ids->count, sizeof *ids->texts);
    for (size_t i = 0; i < listing_table_count(&listed); i++)
        TRY(status_within(read_table(ids, texts, listing_table(&listed, i)), "%s", texts.setting));
    return OK;
}

static status check_text(const struct trec_run *run, const struct trec_pair *pair,
                         const struct trec_ids *ids, int32_t number, const char *setting) {
    if (ids->texts[number]) return OK;
    return table_refuse(run->paths.items[pair->file], pair->line,
                        "the id %s is not in %s. Name the files that this run was made from.",
                        excerpt_of(ids->ids[number]).text, setting);
}

status trec_run_read_texts(struct trec_run *run, struct trec_texts queries,
                           struct trec_texts documents) {
    const struct trec_pair *end = run->pairs + run->count;
    TRY(read_texts(&run->queries, queries));
    for (const struct trec_pair *pair = run->pairs; pair < end; pair++)
        TRY(check_text(run, pair, &run->queries, pair->query, queries.setting));
    TRY(read_texts(&run->documents, documents));
    for (const struct trec_pair *pair = run->pairs; pair < end; pair++)
        TRY(check_text(run, pair, &run->documents, pair->document, documents.setting));
    return OK;
}
