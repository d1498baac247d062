#include "tokenizer/parts.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>

enum { NONE = -1 };

struct bpe {
    const struct merge *merges;
    int32_t *ranks; /* Indices into `merges`, hashed by their pair; NONE in a free slot. */
    size_t mask;
};

/* ---- The table of merges ---- */

/* Where the pair's rank is, or would be. */
static int32_t *slot_of(const struct bpe *bpe, int32_t left, int32_t right) {
    for (size_t at = random_mix((uint64_t)left << 32 | (uint64_t)right);; at++) {
        int32_t *slot = &bpe->ranks[at & bpe->mask];
        if (*slot == NONE || (bpe->merges[*slot].left == left && bpe->merges[*slot].right == right))
            return slot;
    }
}

struct bpe *bpe_create(const struct vocabulary *vocabulary) {
    struct bpe *bpe = memory_new(1, sizeof *bpe);
    bpe->merges = vocabulary->merges;
    while (bpe->mask < 2 * vocabulary->merge_count) bpe->mask = 2 * bpe->mask + 1;
    bpe->ranks = memory_new(bpe->mask + 1, sizeof *bpe->ranks);
    for (size_t i = 0; i <= bpe->mask; i++) bpe->ranks[i] = NONE;
    for (size_t rank = 0; rank < vocabulary->merge_count; rank++)
        *slot_of(bpe, bpe->merges[rank].left, bpe->merges[rank].right) = (int32_t)rank;
    return bpe;
}

void bpe_destroy(struct bpe *bpe) {
    if (!bpe) return;
    free(bpe->ranks);
    free(bpe);
}

/* ---- Merging, with a heap so that a very long word takes no quadratic time ---- */

struct symbol {
    int32_t id, before, after;
    int32_t rank; /* Of its merge with the symbol after it. */
};

struct word {
    struct symbol *symbols; /* By the place at which each starts. */
    uint64_t *heap;         /* Each is rank << 32 | symbol index, least first. Some are stale. */
    size_t heap_count;
};

static void heap_push(struct word *word, uint64_t entry) {
    size_t at = word->heap_count++;
    for (; at > 0 && word->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        word->heap[at] = word->heap[(at - 1) / 2];
    word->heap[at] = entry;
}

static uint64_t heap_pop(struct word *word) {
    const uint64_t least = word->heap[0], last = word->heap[--word->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < word->heap_count; at = child, child = 2 * at + 1) {
        if (child + 1 < word->heap_count && word->heap[child + 1] < word->heap[child]) child++;
        if (last <= word->heap[child]) break;
        word->heap[at] = word->heap[child];
    }
    word->heap[at] = last;
    return least;
}

static void offer_pair(const struct bpe *bpe, struct word *word, int32_t place) {
    if (place == NONE) return;
    struct symbol *left = &word->symbols[place];
    left->rank =
        left->after == NONE ? NONE : *slot_of(bpe, left->id, word->symbols[left->after].id);
    if (left->rank != NONE) heap_push(word, (uint64_t)left->rank << 32 | (uint64_t)place);
}

static void merge_pair(const struct bpe *bpe, struct word *word, int32_t place) {
    struct symbol *left = &word->symbols[place], *right = &word->symbols[left->after];
    left->id = bpe->merges[left->rank].joined;
    left->after = right->after;
    right->rank = NONE;
    if (left->after != NONE) word->symbols[left->after].before = place;
    offer_pair(bpe, word, left->before);
    offer_pair(bpe, word, place);
}

size_t bpe_merge(const struct bpe *bpe, int32_t *ids, size_t size) {
    REQUIRE(size > 0 && size <= INT32_MAX);
    const int32_t count = (int32_t)size;
    AUTO_FREE struct symbol *symbols = memory_new(size, sizeof *symbols);
    /* Each merge takes one entry out and puts at most two in. */
    AUTO_FREE uint64_t *heap = memory_new(2 * size, sizeof *heap);
    struct word word = {symbols, heap, 0};
    for (int32_t i = 0; i < count; i++)
        symbols[i] = (struct symbol){ids[i], i - 1, i + 1 < count ? i + 1 : NONE, NONE};
    for (int32_t i = 0; i < count; i++) offer_pair(bpe, &word, i);
    while (word.heap_count) {
        const uint64_t entry = heap_pop(&word);
        const int32_t place = (int32_t)(entry & UINT32_MAX);
        if (symbols[place].rank == (int32_t)(entry >> 32)) merge_pair(bpe, &word, place);
    }
    size_t merged = 0;
    for (int32_t i = 0; i != NONE; i = symbols[i].after) ids[merged++] = symbols[i].id;
    return merged;
}
