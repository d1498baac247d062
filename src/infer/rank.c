/* rank.c: scores each pair of a query and a document in a stream. */
#include "infer/jobs.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/pairs.h"
#include "grid/compare.h"
#include "infer/pair_scores.h"
#include "infer/ranked_output.h"
#include "infer/row_record.h"
#include "infer/stream.h"
#include "io/table/listing.h"
#include "io/table/notes.h"
#include "io/table/trec.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

struct ranker {
    char *document_field;
    struct trec_run run;
    json_t *qrels;
    bool writes_trec;
    bool has_ids;               /* They are then the last two of `columns`. */
    struct string_list columns; /* Those of predict.keep first. */
    int32_t token_ids[2];
    struct buffer *result;

    /* From the scan. */
    json_t *judged_queries;
    struct string_list paths;
    struct seen_pair {
        XXH128_hash_t ids;
        size_t row;
        struct table_place place;
    } * seen;
    size_t seen_count, seen_capacity;
};

static void free_ranker(struct ranker *ranker) {
    free(ranker->document_field);
    trec_run_free(&ranker->run);
    json_decref(ranker->qrels);
    string_list_free(&ranker->columns);
    json_decref(ranker->judged_queries);
    string_list_free(&ranker->paths);
    free(ranker->seen);
}

/* ---- Settings and files ---- */

static status check_records(const struct settings *settings) {
    static const char *const fields[] = {"row", "score", NULL};
    const char *output = settings->predict.output;
    enum records_format format;
    if (!ranked_output_is_trec(output) && records_format_of(&format, output).code == STATUS_OK)
        return row_record_check(settings, fields, false);
    if (ranked_output_is_trec(output) && !settings->predict.keep.count) return OK;
    return settings_refuse(settings, "predict.output",
                           "rank cannot write %s. End predict.output in .jsonl, .csv or .tsv; or "
                           "in .trec for a TREC run, which has no room for predict.keep.",
                           output);
}

/* predict.input too, since a run's name need not be that of a table. */
static status refuse_input_as_output(const struct settings *settings) {
    const struct rank_settings *rank = &settings->rank;
    AUTO(string_list_free) struct string_list paths = {0};
    TRY(listing_expand(&paths, &settings->predict.input.paths, "predict.input"));
    TRY(listing_expand(&paths, &rank->queries.paths, "rank.queries"));
    TRY(listing_expand(&paths, &rank->documents.paths, "rank.documents"));
    if (rank->qrels) string_list_add(&paths, rank->qrels);
    AUTO_FREE char *output = path_absolute(settings->predict.output);
    for (size_t i = 0; i < paths.count; i++) {
        AUTO_FREE char *path = path_absolute(paths.items[i]);
        if (strcmp(path, output) == 0)
            return settings_refuse(settings, "predict.output",
                                   "%s holds this run's data. Name another file.", path);
    }
    return OK;
}

static status read_run(struct trec_run *run, const struct settings *settings) {
    const struct rank_settings *rank = &settings->rank;
    const char *encoding = settings->data.encoding;
    TRY(trec_run_read(run, &settings->predict.input, rank->depth));
    return trec_run_read_texts(run,
                               (struct trec_texts){"rank.queries", &rank->queries, rank->query_id,
                                                   rank->query_text, encoding},
                               (struct trec_texts){"rank.documents", &rank->documents,
                                                   rank->document_id, rank->document_text,
                                                   encoding});
}

static void list_columns(struct ranker *ranker, const struct settings *settings, bool reads_run) {
    const struct rank_settings *rank = &settings->rank;
    for (size_t i = 0; i < settings->predict.keep.count; i++)
        string_list_add(&ranker->columns, settings->predict.keep.items[i]);
    ranker->has_ids = reads_run || ranker->writes_trec || rank->qrels;
    if (!ranker->has_ids) return;
    string_list_add(&ranker->columns, rank->query_id && !reads_run ? rank->query_id : "query_id");
    string_list_add(&ranker->columns,
                    rank->document_id && !reads_run ? rank->document_id : "document_id");
}

static status check(struct stream *stream) {
    struct ranker *ranker = stream->context;
    const struct settings *settings = stream->settings;
    const bool reads_run = settings->rank.queries.paths.count;
    const char *input = settings->predict.input.paths.items[0];
    if (!reads_run && ranked_output_is_trec(input) && !string_ends_with(input, ".txt"))
        return settings_refuse(settings, "predict.input",
                               "%s is a TREC run, which holds only ids. Name the files of their "
                               "texts in rank.queries and rank.documents.",
                               input);
    TRY(check_records(settings));
    TRY(refuse_input_as_output(settings));
    TRY(pairs_document_field(&ranker->document_field, &settings->data));
    ranker->writes_trec = ranked_output_is_trec(settings->predict.output);
    list_columns(ranker, settings, reads_run);
    stream->columns = &ranker->columns;
    stream->format.truncate = ranker->document_field;
    stream->format.run = reads_run ? &ranker->run : NULL;
    if (settings->rank.qrels) TRY(trec_qrels_read(&ranker->qrels, settings->rank.qrels));
    return reads_run ? read_run(&ranker->run, settings) : OK;
}

/* ---- The pairs' ids ---- */

static const char *id_of(const struct ranker *ranker, const struct string_list *columns,
                         bool of_document) {
    return columns[ranker->columns.count - 2 + of_document].items[0];
}

static status scan(struct stream *stream, const struct rows *row) {
    struct ranker *ranker = stream->context;
    if (!ranker->has_ids) return OK;
    const char *ids[] = {id_of(ranker, row->columns, false), id_of(ranker, row->columns, true)};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (!*ids[i] || strpbrk(ids[i], " \t\r\n\v\f"))
            return table_refuse(row->place.path, row->place.line,
                                "the id %s is empty or has white space, which TREC's files cannot "
                                "hold. Give it another.",
                                excerpt_of(ids[i]).text);
    if (json_object_get(ranker->qrels, ids[0]))
        json_object_set_new_nocheck(ranker->judged_queries, ids[0], json_null());

    struct string_list *paths = &ranker->paths;
    if (!paths->count || strcmp(paths->items[paths->count - 1], row->place.path) != 0)
        string_list_add(paths, row->place.path);
    ranker->seen = memory_reserve(ranker->seen, &ranker->seen_capacity, ranker->seen_count + 1,
                                  sizeof *ranker->seen);
    ranker->seen[ranker->seen_count] = (struct seen_pair){
        XXH3_128bits_withSeed(ids[1], strlen(ids[1]), XXH3_64bits(ids[0], strlen(ids[0]))),
        ranker->seen_count,
        {paths->items[paths->count - 1], row->place.line}};
    ranker->seen_count++;
    return OK;
}

static int compare_seen(const void *left, const void *right) {
    const struct seen_pair *a = left, *b = right;
    const int order = XXH128_cmp(&a->ids, &b->ids);
    return order ? order : (a->row > b->row) - (a->row < b->row);
}

static status check_ids(struct ranker *ranker, const struct settings *settings) {
    AUTO_FREE struct seen_pair *seen = ranker->seen;
    ranker->seen = NULL;
    if (seen) qsort(seen, ranker->seen_count, sizeof *seen, compare_seen);
    for (size_t i = 1; i < ranker->seen_count; i++)
        if (XXH128_isEqual(seen[i - 1].ids, seen[i].ids))
            return table_refuse(seen[i].place.path, seen[i].place.line,
                                "this row has the same ids of query and document as %s:%" PRId64
                                ", and a document has only one rank. Remove one of them.",
                                seen[i - 1].place.path, seen[i - 1].place.line);
    const size_t ranked = json_object_size(ranker->judged_queries),
                 judged = json_object_size(ranker->qrels);
    if (ranker->qrels && !ranked)
        return settings_refuse(settings, "rank.qrels",
                               "%s judges none of the queries of predict.input. Name the judgments "
                               "of these queries, with the same ids.",
                               settings->rank.qrels);
    if (ranked < judged)
        log_warning("%zu of the %zu queries of rank.qrels have no pair to rank. As in trec_eval, "
                    "the metrics leave them out.",
                    judged - ranked, judged);
    return OK;
}

/* ---- The work ---- */

/* See ranked_output.h. */
static bool is_written_again(const struct ranker *ranker) {
    return ranker->writes_trec || ranker->qrels;
}

static struct requirements requirements_of(const struct stream *stream, int ranks) {
    const struct lengths longest = {stream->format.limits.source, 1};
    return (struct requirements){
        .evaluating = inference_batch_of(stream->settings, ranks, stream->total, longest),
        .ranks = true};
}

static status prepare(struct stream *stream, struct requirements *requirements) {
    struct ranker *ranker = stream->context;
    const struct settings *settings = stream->settings;
    TRY(grid_compare(stream->grid, stream->basis.input, "the pairs of predict.input"));
    TRY(grid_agree(stream->grid, check_ids(ranker, settings)));
    TRY(pairs_token_ids(ranker->token_ids, settings, stream->encoding.tokenizer));
    stream->encoding.cue_size = pairs_cue_size(&settings->data);
    const int32_t basis[] = {ranker->token_ids[0], ranker->token_ids[1], ranker->has_ids,
                             is_written_again(ranker)};
    stream->basis.settings =
        XXH64(basis, sizeof basis, settings_output_fingerprint(settings, true));
    *requirements = requirements_of(stream, grid_size(stream->grid, GRID_ALL));
    return OK;
}

static void write_score(struct chunk_row *row, const struct stream *stream, double score) {
    const struct ranker *ranker = stream->context;
    const struct settings *settings = stream->settings;
    struct field fields[3];
    size_t count = 0;
    for (int side = 0; ranker->has_ids && side < 2; side++) {
        const char *name = side ? "document_id" : "query_id";
        if (!string_list_has(&settings->predict.keep, name))
            fields[count++] =
                (struct field){name, FIELD_TEXT, .text = id_of(ranker, row->columns, side)};
    }
    fields[count++] = (struct field){"score", FIELD_REAL, .real = score};
    if (!ranker->writes_trec) row_record_write(row, settings, fields, count);
    if (is_written_again(ranker))
        ranked_output_wrap(&row->record, id_of(ranker, row->columns, false),
                           id_of(ranker, row->columns, true), score);
}

static status process(struct stream *stream, struct chunk *chunk, int64_t *truncated) {
    (void)truncated;
    const struct ranker *ranker = stream->context;
    AUTO_FREE double *scores = memory_new((size_t)chunk->row_count, sizeof *scores);
    TRY(pair_scores_own(scores, &stream->session, &stream->stopping, ranker->token_ids,
                        chunk->examples, chunk->row_count, stream_progress(stream)));
    status written = OK;
    for (int64_t i = 0; i < chunk->row_count && written.code == STATUS_OK; i++) {
        write_score(&chunk->rows[i], stream, scores[i]);
        if (!isfinite(scores[i]))
            written = fail(STATUS_BAD_INPUT,
                           "the model's score for row %" PRId64 " is not a number, so it has no "
                           "rank. Check its weights, or try run.precision = \"fp32\".",
                           chunk->rows[i].number);
    }
    return grid_agree(stream->grid, written);
}

static status complete(struct stream *stream) {
    const struct ranker *ranker = stream->context;
    if (!is_written_again(ranker))
        return partial_output_complete(&stream->partial_output, stream->has_default_output);
    return ranked_output_complete(&stream->partial_output, stream->has_default_output,
                                  stream->settings, ranker->qrels, ranker->result);
}

static struct stream_methods methods_for(const struct settings *settings) {
    const bool is_trec = settings->rank.queries.paths.count && !settings->predict.keep.count;
    return (struct stream_methods){
        .command = "rank",
        .verb = "ranking",
        .default_output = is_trec ? "ranking.trec" : "ranking.jsonl",
        .use = USE_TO_SCORE,
        .check = check,
        .scan = scan,
        .prepare = prepare,
        .process = process,
        .complete = complete,
    };
}

/* Unless the input says otherwise, the source is written as monoT5 and RankT5 were trained. */
static status adopt_template(struct settings *settings) {
    if (settings_is_given(settings, "data.source")) return OK;
    return settings_adopt(settings, "data.source",
                          settings->rank.tokens.count == 2
                              ? "Query: {query} Document: {document} Relevant:"
                              : "Query: {query} Document: {document}",
                          "rank's default");
}

status rank_run(struct buffer *result, struct grid *grid, struct settings *settings,
                const char *weights) {
    AUTO(free_ranker) struct ranker ranker = {.result = result, .judged_queries = json_object()};
    const struct stream_methods methods = methods_for(settings);
    TRY(adopt_template(settings));
    return stream_run(&(struct stream){&methods, &ranker, .grid = grid, .settings = settings},
                      weights);
}

static int64_t bytes_of_texts(const struct trec_ids *ids) {
    enum { ID_BYTES = 192 }; /* Of the id, its entry in the table, and the allocator. */
    int64_t bytes = 0;
    for (size_t i = 0; i < ids->count; i++) bytes += ID_BYTES + (int64_t)strlen(ids->texts[i]);
    return bytes;
}

status rank_check(struct grid *grid, struct settings *settings, const struct tokenizer *tokenizer,
                  int ranks, struct requirements *requirements, int64_t *bytes) {
    enum { PAIR_BYTES = 256 }; /* In the run, and while the output is put in order. */
    AUTO(free_ranker) struct ranker ranker = {.judged_queries = json_object()};
    const struct stream_methods methods = methods_for(settings);
    struct stream stream = {&methods, &ranker, .grid = grid, .settings = settings};
    TRY(adopt_template(settings));
    TRY(stream_check(&stream));
    TRY(grid_agree(grid, check_ids(&ranker, settings)));
    *requirements = requirements_of(&stream, ranks);
    *bytes = min_of(stream.all_bytes, stream.row_bytes * inference_chunk_rows(settings, ranks)) +
             bytes_of_texts(&ranker.run.queries) + bytes_of_texts(&ranker.run.documents) +
             (int64_t)ranker.seen_count * PAIR_BYTES;
    return pairs_token_ids(ranker.token_ids, settings, tokenizer);
}
