/* retrieval.h: the order of scored documents, and its quality, as trec_eval has them. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct ranked_document {
    int64_t query;  /* Its number. */
    const char *id; /* It breaks a tie. */
    float score;    /* trec_eval compares no more bits than these. */
    int32_t relevance;
};

/* By query, then by falling score, then by falling id. A score that is NAN comes last. */
void retrieval_sort(struct ranked_document *documents, size_t count);
/* How many of the sorted documents have the first one's query. */
size_t retrieval_query_length(const struct ranked_document *documents, size_t count);

struct ranked_query {
    const struct ranked_document *documents; /* Sorted. */
    size_t count;
    const int32_t *judged; /* The relevance of each judged document, ranked or not, in any order. */
    size_t judged_count;
    int64_t cutoff; /* The ranks that count; all if it is negative. */
};

/* Both run from 0 to 1: trec_eval's recip_rank and ndcg_cut. */
double reciprocal_rank(const struct ranked_query *query);
double normalized_dcg(const struct ranked_query *query);
