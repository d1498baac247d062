#include "infer/ranked_output.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "io/table/trec.h"
#include "io/table/writer.h"
#include "metrics/retrieval.h"

#include <string.h>
#include <strings.h>

bool ranked_output_is_trec(const char *path) {
    static const char *const extensions[] = {".trec", ".run", ".res", ".txt"};
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < COUNT_OF(extensions); i++)
        if (strcasecmp(dot, extensions[i]) == 0) return true;
    return false;
}

/* Four texts, each with its NUL: the two ids, the score and the record. */
enum { QUERY, DOCUMENT, SCORE, RECORD, PARTS };

void ranked_output_wrap(struct buffer *record, const char *query, const char *document,
                        double score) {
    struct buffer wrapped = {0};
    buffer_printf(&wrapped, "%s%c%s%c%.9g%c%s%c", query, 0, document, 0, (double)(float)score, 0,
                  buffer_text(record), 0);
    buffer_free(record);
    *record = wrapped;
}

struct ranking {
    struct buffer kept; /* The partial file, into which the documents' ids point. */
    struct trec_ids queries;
    struct ranked_document *documents;
    size_t count;
    struct buffer output;
};

static void free_ranking(struct ranking *ranking) {
    buffer_free(&ranking->kept);
    trec_ids_free(&ranking->queries);
    free(ranking->documents);
    buffer_free(&ranking->output);
}

static status read_ranking(struct ranking *ranking, const struct partial_output *partial,
                           const json_t *qrels) {
    TRY(file_read(&ranking->kept, partial->records_path, SIZE_MAX));
    ranking->documents = memory_new((size_t)partial->note.rows, sizeof *ranking->documents);
    const char *at = ranking->kept.bytes, *end = at + ranking->kept.size, *parts[PARTS];
    while (ranking->count < (size_t)partial->note.rows) {
        for (int i = 0; i < PARTS; i++, at += strlen(at) + 1) {
            if (at >= end)
                return fail(STATUS_BAD_INPUT, "%s is damaged. Remove %s to start over.",
                            partial->records_path, partial->folder);
            parts[i] = at;
        }
        const json_t *judgment =
            json_object_get(json_object_get(qrels, parts[QUERY]), parts[DOCUMENT]);
        ranking->documents[ranking->count++] = (struct ranked_document){
            trec_ids_add(&ranking->queries, parts[QUERY]), parts[DOCUMENT],
            strtof(parts[SCORE], NULL), (int32_t)json_integer_value(judgment)};
        buffer_append(&ranking->output, parts[RECORD], strlen(parts[RECORD]));
    }
    retrieval_sort(ranking->documents, ranking->count);
    return OK;
}

static void write_run(struct ranking *ranking, const char *tag) {
    for (size_t i = 0, rank = 0; i < ranking->count; i++) {
        const struct ranked_document *document = &ranking->documents[i];
        rank = i && document[-1].query == document->query ? rank + 1 : 1;
        buffer_printf(&ranking->output, "%s Q0 %s %zu %.9g %s\n",
                      ranking->queries.ids[document->query], document->id, rank,
                      (double)document->score, tag);
    }
}

static void add_query(struct metrics *metrics, struct ranked_query query, json_t *judgments) {
    AUTO_FREE int32_t *judged = memory_new(json_object_size(judgments), sizeof *judged);
    const char *document;
    json_t *relevance;
    json_object_foreach(judgments, document, relevance) judged[query.judged_count++] =
        (int32_t)json_integer_value(relevance);
    query.judged = judged;
    metrics_add_query(metrics, &query);
}

/* As in trec_eval, a query counts if it is both ranked and judged. */
static void write_metrics(struct buffer *result, const struct ranking *ranking, json_t *qrels,
                          int64_t cutoff) {
    const struct string_list names = {(char *[]){"mrr", "ndcg"}, .count = 2};
    struct metrics *metrics = metrics_create(&names, BLEU_13A);
    int64_t queries = 0;
    for (size_t first = 0, length; first < ranking->count; first += length) {
        const struct ranked_document *documents = ranking->documents + first;
        length = retrieval_query_length(documents, ranking->count - first);
        json_t *judgments = json_object_get(qrels, ranking->queries.ids[documents->query]);
        if (!judgments) continue;
        add_query(metrics, (struct ranked_query){documents, length, .cutoff = cutoff}, judgments);
        queries++;
    }
    struct score scores[METRICS_MOST_SCORES];
    metrics_scores(metrics, scores);
    metrics_destroy(metrics);
    const struct field fields[] = {
        {"event", FIELD_TEXT, .text = "rank"},
        {"rows", FIELD_INTEGER, .integer = (int64_t)ranking->count},
        {"queries", FIELD_INTEGER, .integer = queries},
        {scores[0].field, FIELD_REAL, .real = scores[0].value},
        {scores[1].field, FIELD_REAL, .real = scores[1].value},
    };
    records_append(result, RECORDS_JSONL, fields, COUNT_OF(fields));
}

status ranked_output_complete(struct partial_output *partial, bool keeps_earlier,
                              const struct settings *settings, json_t *qrels,
                              struct buffer *result) {
    AUTO(free_ranking) struct ranking ranking = {0};
    TRY(read_ranking(&ranking, partial, qrels));
    if (ranked_output_is_trec(settings->predict.output)) write_run(&ranking, settings->rank.tag);
    if (qrels) write_metrics(result, &ranking, qrels, settings->eval.cutoff);
    AUTO_FREE char *finished = path_join(partial->folder, "finished");
    TRY(file_replace(finished, ranking.output.bytes, ranking.output.size));
    return partial_output_complete_as(partial, finished, keeps_earlier);
}
