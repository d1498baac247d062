/* ranking.h: orders the ways in which hypotheses can go on, in close to linear time. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* A live hypothesis with one more token. */
struct extension {
    int32_t parent, id;
    double score, log_probability;
};

/* Negative if the first extension ranks higher: by score, then by the lower parent and id. */
int ranking_compare(const void *left, const void *right);
void ranking_sort(struct extension *extensions, size_t count);
