#include "metrics/retrieval.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

static int compare_documents(const void *left, const void *right) {
    const struct ranked_document *a = left, *b = right;
    const float x = fmaxf(a->score, -INFINITY), y = fmaxf(b->score, -INFINITY);
    if (a->query != b->query) return a->query < b->query ? -1 : 1;
    return x != y ? (x > y ? -1 : 1) : strcmp(b->id, a->id);
}

void retrieval_sort(struct ranked_document *documents, size_t count) {
    qsort(documents, count, sizeof *documents, compare_documents);
}

size_t retrieval_query_length(const struct ranked_document *documents, size_t count) {
    size_t length = 0;
    while (length < count && documents[length].query == documents->query) length++;
    return length;
}

static size_t within_cutoff(const struct ranked_query *query, size_t count) {
    return query->cutoff >= 0 && (size_t)query->cutoff < count ? (size_t)query->cutoff : count;
}

double reciprocal_rank(const struct ranked_query *query) {
    for (size_t i = 0; i < within_cutoff(query, query->count); i++)
        if (query->documents[i].relevance > 0) return 1 / (double)(i + 1);
    return 0;
}

static double discounted_gain(int32_t relevance, size_t index) {
    return relevance > 0 ? relevance / log2((double)index + 2) : 0;
}

static int descending(const void *left, const void *right) {
    const int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return (a < b) - (a > b);
}

double normalized_dcg(const struct ranked_query *query) {
    AUTO_FREE int32_t *ideal = memory_new(query->judged_count, sizeof *ideal);
    memcpy(ideal, query->judged, query->judged_count * sizeof *ideal);
    qsort(ideal, query->judged_count, sizeof *ideal, descending);
    double gain = 0, ideal_gain = 0;
    for (size_t i = 0; i < within_cutoff(query, query->count); i++)
        gain += discounted_gain(query->documents[i].relevance, i);
    for (size_t i = 0; i < within_cutoff(query, query->judged_count); i++)
        ideal_gain += discounted_gain(ideal[i], i);
    return ideal_gain > 0 ? gain / ideal_gain : 0;
}
