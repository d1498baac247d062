#include "io/table/trec.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/stop.h"
#include "io/table/listing.h"
#include "io/table/notes.h"
#include "io/table/template.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

/* ---- Ids ---- */

int32_t trec_ids_find(const struct trec_ids *ids, const char *id) {
    const json_t *number = json_object_get(ids->numbers, id);
    return number ? (int32_t)json_integer_value(number) : -1;
}

int32_t trec_ids_add(struct trec_ids *ids, const char *id) {
    const int32_t known = trec_ids_find(ids, id);
    if (known >= 0) return known;
    if (!ids->numbers) ids->numbers = json_object();
    json_object_set_new_nocheck(ids->numbers, id, json_integer((json_int_t)ids->count));
    ids->ids = memory_reserve(ids->ids, &ids->capacity, ids->count + 1, sizeof *ids->ids);
    ids->ids[ids->count] = json_object_iter_key(json_object_iter_at(ids->numbers, id));
    return (int32_t)ids->count++;
}

void trec_ids_free(struct trec_ids *ids) {
    for (size_t i = 0; ids->texts && i < ids->count; i++) free(ids->texts[i]);
    free(ids->texts);
    free(ids->ids);
    json_decref(ids->numbers);
    *ids = (struct trec_ids){0};
}

/* ---- Lines of words ---- */

enum { MOST_WORDS = 7 };

struct words {
    const char *path;
    int64_t line;
    struct lines *lines;
    struct buffer text;
    char *items[MOST_WORDS];
    int count;
};

static void close_words(struct words *words) {
    lines_close(words->lines);
    buffer_free(&words->text);
}

/* Moves to the next line that has words. After the last, there are none. */
static status next_words(struct words *words) {
    TRY(stop_check());
    for (words->count = 0; words->count == 0;) {
        const char *line;
        TRY(lines_next(words->lines, &line));
        if (!line) break;
        words->line = lines_number(words->lines);
        buffer_clear(&words->text);
        buffer_append(&words->text, line, strlen(line) + 1);
        for (char *rest = words->text.bytes, *word;
             words->count < MOST_WORDS && (word = strsep(&rest, " \t\r"));)
            if (*word) words->items[words->count++] = word;
    }
    return OK;
}

static bool read_number(double *number, const char *word) {
    char *end;
    *number = strtod(word, &end);
    return !*end && !isnan(*number);
}

/* ---- Runs ---- */

static status read_pairs(struct trec_run *run, int32_t file) {
    AUTO(close_words) struct words words = {.path = run->paths.items[file]};
    TRY(lines_open(&words.lines, words.path, NULL, false));
    for (int columns = 0;; columns = words.count) {
        TRY(next_words(&words));
        if (!words.count) return OK;
        const bool is_short = words.count == 3;
        double number;
        if ((words.count != 6 && !is_short) || (columns && words.count != columns) ||
            !read_number(&number, words.items[is_short ? 2 : 4]))
            return table_refuse(words.path, words.line,
                                "this is not a line of a TREC run, such as \"q1 Q0 d7 1 12.5 "
                                "bm25\": a query, Q0, a document, a rank, a score and a tag.\n"
                                "Correct it. For a table of pairs, leave out rank.queries and "
                                "rank.documents.");
        run->pairs = memory_reserve(run->pairs, &run->capacity, run->count + 1, sizeof *run->pairs);
        run->pairs[run->count++] =
            (struct trec_pair){trec_ids_add(&run->queries, words.items[0]),
                               trec_ids_add(&run->documents, words.items[is_short ? 1 : 2]), file,
                               words.line, is_short ? -number : number};
    }
}

static int compare_pairs(const void *left, const void *right) {
    const struct trec_pair *a = left, *b = right;
    if (a->query != b->query) return a->query < b->query ? -1 : 1;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    if (a->file != b->file) return a->file < b->file ? -1 : 1;
    return (a->line > b->line) - (a->line < b->line);
}

/* Documents that are no longer in any pair lose their numbers, so that their texts are not read. */
static void cut_to_depth(struct trec_run *run, int64_t depth) {
    struct trec_ids documents = {0};
    size_t kept = 0;
    for (size_t i = 0; i < run->count; i++) {
        struct trec_pair pair = run->pairs[i];
        if (kept >= (size_t)depth && run->pairs[kept - (size_t)depth].query == pair.query) continue;
        pair.document = trec_ids_add(&documents, run->documents.ids[pair.document]);
        run->pairs[kept++] = pair;
    }
    run->count = kept;
    trec_ids_free(&run->documents);
    run->documents = documents;
}

status trec_run_read(struct trec_run *run, const struct data_files *files, int64_t depth) {
    TRY(listing_expand(&run->paths, &files->paths, NULL));
    for (size_t i = 0; i < run->paths.count; i++) TRY(read_pairs(run, (int32_t)i));
    if (run->count) qsort(run->pairs, run->count, sizeof *run->pairs, compare_pairs);
    if (depth > 0) cut_to_depth(run, depth);
    return OK;
}

void trec_run_free(struct trec_run *run) {
    string_list_free(&run->paths);
    trec_ids_free(&run->queries);
    trec_ids_free(&run->documents);
    free(run->pairs);
}

/* ---- A run as a table ---- */

static const struct string_list run_columns = {
    (char *[]){"query_id", "document_id", "query", "document"}, .count = 4};

struct run_cursor {
    size_t next;
    size_t places[]; /* Of each of the file's fields, among the columns. */
};

static status open_run(struct table_file *file) {
    struct run_cursor *cursor = file->state =
        memory_new(1, sizeof *cursor + file->fields->count * sizeof(size_t));
    for (size_t i = 0; i < file->fields->count; i++)
        if (name_find(&run_columns, file->fields->items[i], &cursor->places[i]) != 1)
            return fail(STATUS_BAD_INPUT,
                        "%s: there is no column %s. The pairs of a TREC run have %s. Use those in "
                        "data.source and predict.keep.",
                        file->path, excerpt_of(file->fields->items[i]).text,
                        excerpt_of_list(&run_columns).text);
    return OK;
}

static status next_pair(struct table_file *file, bool *more) {
    struct run_cursor *cursor = file->state;
    *more = cursor->next < file->run->count;
    if (!*more) return OK;
    const struct trec_pair *pair = &file->run->pairs[cursor->next++];
    file->path = file->run->paths.items[pair->file];
    file->row_line = pair->line;
    return OK;
}

static status pair_value(struct table_file *file, size_t field, struct string_list *values) {
    const struct run_cursor *cursor = file->state;
    const struct trec_run *run = file->run;
    const struct trec_pair *pair = &run->pairs[cursor->next - 1];
    const char *const texts[] = {run->queries.ids[pair->query], run->documents.ids[pair->document],
                                 run->queries.texts[pair->query],
                                 run->documents.texts[pair->document]};
    string_list_add(values, texts[cursor->places[field]]);
    return OK;
}

static void close_run(struct table_file *file) { free(file->state); }

const struct table_reader trec_run_reader = {open_run, next_pair, pair_value, close_run};

/* ---- Judgments ---- */

static status add_judgment(json_t *qrels, const struct words *words) {
    double relevance;
    if ((words->count != 3 && words->count != 4) ||
        !read_number(&relevance, words->items[words->count - 1]) || relevance != floor(relevance) ||
        fabs(relevance) > INT32_MAX)
        return table_refuse(words->path, words->line,
                            "this is not a judgment, such as \"q1 0 d7 1\": a query, any word, a "
                            "document, and its relevance as a whole number. Correct it.");
    const char *query = words->items[0], *document = words->items[words->count - 2];
    if (!json_object_get(qrels, query)) json_object_set_new_nocheck(qrels, query, json_object());
    json_t *judged = json_object_get(qrels, query);
    const json_t *earlier = json_object_get(judged, document);
    if (earlier && json_integer_value(earlier) != (json_int_t)relevance)
        return table_refuse(words->path, words->line,
                            "an earlier line gives the document %.100s another relevance to the "
                            "query %.100s. Keep one of them.",
                            excerpt_of(document).text, excerpt_of(query).text);
    json_object_set_new_nocheck(judged, document, json_integer((json_int_t)relevance));
    return OK;
}

status trec_qrels_read(json_t **qrels, const char *path) {
    *qrels = json_object();
    AUTO(close_words) struct words words = {.path = path};
    TRY(lines_open(&words.lines, path, NULL, false));
    TRY(next_words(&words));
    if (words.count && !strpbrk(words.items[words.count - 1], "0123456789"))
        TRY(next_words(&words)); /* That was a header. */
    while (words.count) {
        TRY(add_judgment(*qrels, &words));
        TRY(next_words(&words));
    }
    return OK;
}
