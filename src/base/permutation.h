/* permutation.h: random_permuted for many elements at once, which is several times faster. */
#pragma once
#include <stdint.h>

struct permuted {
    uint64_t key;
    int64_t index, count;
};

/* Replaces each index by that element of the permutation of 0 .. count - 1 that its key gives. */
void permute_all(struct permuted *items, int64_t item_count);
