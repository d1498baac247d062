/* hash_set.h: a set of 64-bit hashes, in 16 to 32 bytes each. Zeroed, it is empty. */
#pragma once
#include "base/memory.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

struct hash_set {
    uint64_t *slots; /* 0 is a free one. Release them with free. */
    size_t count, capacity;
};

static inline uint64_t *hash_set_slot(const struct hash_set *set, uint64_t hash) {
    size_t at = hash & (set->capacity - 1);
    while (set->slots[at] && set->slots[at] != hash) at = (at + 1) & (set->capacity - 1);
    return &set->slots[at];
}

/* Returns whether the hash is new. */
static inline bool hash_set_add(struct hash_set *set, uint64_t hash) {
    if (2 * set->count >= set->capacity) {
        const struct hash_set old = *set;
        set->capacity = old.capacity ? 2 * old.capacity : 16;
        set->slots = memory_new(set->capacity, sizeof *set->slots);
        for (size_t i = 0; i < old.capacity; i++)
            if (old.slots[i]) *hash_set_slot(set, old.slots[i]) = old.slots[i];
        free(old.slots);
    }
    hash += !hash;
    uint64_t *slot = hash_set_slot(set, hash);
    if (*slot) return false;
    *slot = hash;
    set->count++;
    return true;
}
