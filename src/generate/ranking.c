#include "generate/ranking.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_INSERTED = 24 }; /* Up to here, insertion beats qsort. */

int ranking_compare(const void *left, const void *right) {
    const struct extension *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->parent != b->parent ? a->parent - b->parent : a->id - b->id;
}

static void sort_by_comparing(struct extension *extensions, size_t count) {
    if (count > MOST_INSERTED) {
        qsort(extensions, count, sizeof *extensions, ranking_compare);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        const struct extension moved = extensions[i];
        size_t place = i;
        for (; place > 0 && ranking_compare(&moved, &extensions[place - 1]) < 0; place--)
            extensions[place] = extensions[place - 1];
        extensions[place] = moved;
    }
}

/* The lowest score, and one that is not a number, get the last bucket. */
static size_t bucket_at(double position, size_t buckets) {
    return position < (double)buckets ? (size_t)position : buckets - 1;
}

/* A bucket sort, with as many buckets of equal width as there are extensions. */
void ranking_sort(struct extension *extensions, size_t count) {
    double top = -INFINITY, bottom = INFINITY;
    for (size_t i = 0; i < count; i++) {
        if (extensions[i].score > top) top = extensions[i].score;
        if (extensions[i].score < bottom) bottom = extensions[i].score;
    }
    const double scale = (double)count / (top - bottom);
    if (count <= MOST_INSERTED || !isfinite(scale) || scale == 0) {
        sort_by_comparing(extensions, count);
        return;
    }
    AUTO_FREE size_t *next = memory_new(count + 1, sizeof *next); /* By bucket: its free place. */
    AUTO_FREE struct extension *unsorted = memory_new(count, sizeof *unsorted);
    memcpy(unsorted, extensions, count * sizeof *unsorted);
    for (size_t i = 0; i < count; i++)
        next[bucket_at((top - unsorted[i].score) * scale, count) + 1]++;
    for (size_t bucket = 1; bucket < count; bucket++) next[bucket] += next[bucket - 1];
    for (size_t i = 0; i < count; i++)
        extensions[next[bucket_at((top - unsorted[i].score) * scale, count)]++] = unsorted[i];
    for (size_t bucket = 0, first = 0; bucket < count; first = next[bucket++])
        sort_by_comparing(extensions + first, next[bucket] - first);
}
