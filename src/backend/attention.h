/* attention.h: what the members of `struct attention` mean, with their zeros resolved. */
#pragma once
#include "backend/ops.h"

static inline double attention_scale(const struct attention *a) {
    return a->scale != 0 ? a->scale : 1;
}

/* How many heads share a key and value head. */
static inline int32_t attention_group(const struct attention *a) {
    return a->key_heads ? a->heads / a->key_heads : 1;
}

static inline bool attention_has_side_keys(const struct attention *a) {
    return a->side.keys.count > 0;
}

/* Whether it asks for no more than T5's attention does. */
static inline bool attention_is_plain(const struct attention *a) {
    return attention_scale(a) == 1 && a->cap == 0 && attention_group(a) == 1 &&
           !a->window.is_limited && !attention_has_side_keys(a) && (!a->causal || a->bias.rows);
}

/* Reaches past any sequence, and a position can still be added to it in 32 bits. */
enum { ATTENTION_NO_LIMIT = 1 << 30 };

/* The window and the causal mask in one. */
static inline struct window attention_reach(const struct attention *a) {
    struct window reach = {a->window.is_limited || a->causal, ATTENTION_NO_LIMIT,
                           ATTENTION_NO_LIMIT};
    if (a->window.is_limited) {
        reach.before = (int32_t)min_of(a->window.before, ATTENTION_NO_LIMIT);
        reach.after = (int32_t)min_of(a->window.after, ATTENTION_NO_LIMIT);
    }
    if (a->causal) reach.after = 0;
    return reach;
}

/* Those of a sequence's `keys` that any of these queries sees. */
static inline struct range window_keys(struct window reach, struct range queries, int64_t keys) {
    const int64_t first = min_of(keys, max_of(0, queries.first - reach.before));
    const int64_t end = min_of(keys, queries.first + queries.count + reach.after);
    const struct range seen = {first, end - first};
    return seen;
}

/* The side key from which a query's distances count. */
static inline int64_t side_position(const struct side_keys *side, int64_t query, int64_t keys) {
    return min_of(query / side->block_size, keys - 1);
}
