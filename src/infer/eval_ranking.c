#include "infer/eval_ranking.h"

#include "base/auto.h"
#include "base/memory.h"
#include "data/pairs.h"
#include "infer/pair_scores.h"
#include "io/table/trec.h"
#include "metrics/retrieval.h"

#include <math.h>
#include <string.h>

static int32_t relevance_of(const struct eval_input *input, const struct settings *settings) {
    const char *target = input->references.items[0];
    if (strcmp(target, settings->rank.tokens.items[0]) == 0) return 1;
    const double grade = metrics_number(target);
    return grade >= 1 && grade <= INT32_MAX ? (int32_t)grade : 0;
}

status eval_ranking_check(const struct validation *validation, const struct settings *settings,
                          const struct tokenizer *tokenizer) {
    int32_t ids[2];
    TRY(pairs_token_ids(ids, settings, tokenizer));
    for (size_t i = 0; i < validation->input_count; i++)
        if (relevance_of(&validation->inputs[i], settings)) return OK;
    return settings_refuse(settings, "eval.metrics",
                           "no row of %s is relevant, so mrr and ndcg would be 0.\nGive a relevant "
                           "row the target \"%.100s\", as in rank.tokens, or a grade from 1 up.",
                           validation->key, settings->rank.tokens.items[0]);
}

/* The rows go to the replicas in turn, and every rank gets all scores. */
static status score_rows(double *scores, struct session *session, struct stopping *stopping,
                         const struct dataset *rows, const int32_t *ids) {
    const int replicas = grid_size(session->grid, GRID_DP);
    const int replica = grid_rank(session->grid, GRID_DP);
    AUTO_FREE struct example *examples = memory_new((size_t)rows->count, sizeof *examples);
    AUTO_FREE double *own = memory_new((size_t)rows->count, sizeof *own);
    int64_t count = 0;
    for (int64_t i = replica; i < rows->count; i += replicas)
        examples[count++] = dataset_row(rows, i);
    TRY(pair_scores_own(own, session, stopping, ids, examples, count,
                        (struct task_progress){"ranking", 0, rows->count}));
    for (int64_t i = 0; i < count; i++) scores[i * replicas + replica] = own[i];
    grid_host_all_reduce(session->grid, GRID_DP, scores, (int)rows->count, MPI_DOUBLE, MPI_SUM);
    return OK;
}

/* The source stands for a document's id, so that the file's order breaks no tie. */
status eval_ranking_count(struct metrics *metrics, struct session *session,
                          struct stopping *stopping, const struct validation *validation,
                          const struct tokenizer *tokenizer) {
    const struct settings *settings = session->settings;
    const size_t count = validation->input_count;
    int32_t ids[2];
    TRY(pairs_token_ids(ids, settings, tokenizer));
    AUTO_FREE double *scores = memory_new(count, sizeof *scores);
    TRY(score_rows(scores, session, stopping, &validation->rows, ids));

    AUTO(trec_ids_free) struct trec_ids queries = {0};
    AUTO_FREE struct ranked_document *documents = memory_new(count, sizeof *documents);
    for (size_t i = 0; i < count; i++) {
        const struct eval_input *input = &validation->inputs[i];
        documents[i] = (struct ranked_document){trec_ids_add(&queries, input->query), input->source,
                                                (float)scores[i], relevance_of(input, settings)};
    }
    retrieval_sort(documents, count);
    AUTO_FREE int32_t *judged = memory_new(count, sizeof *judged);
    for (size_t i = 0; i < count; i++) judged[i] = documents[i].relevance;
    for (size_t first = 0, length; first < count; first += length) {
        length = retrieval_query_length(documents + first, count - first);
        metrics_add_query(metrics, &(struct ranked_query){documents + first, length, judged + first,
                                                          length, settings->eval.cutoff});
    }
    return OK;
}
