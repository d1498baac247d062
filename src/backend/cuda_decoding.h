/* cuda_decoding.h: which kernel does an attend_cached on a GPU, and in what blocks. It needs no
 * toolkit, so that the timeline and the choice of a cache follow the same rules. */
#pragma once
#include "backend/ops.h"

enum {
    CUDA_CACHED_FEATURES = 8, /* Of a key, for each thread. */
    CUDA_CACHED_KEYS = 4, /* For each team of threads at once, so that many loads are in flight. */
    CUDA_CACHED_MEMBERS = 4,   /* The most beams or heads that share one read of a key. */
    CUDA_CACHED_THREADS = 512, /* At most; half as many where members share. */
    CUDA_ABSORBED_HEADS = 16,
    CUDA_ABSORBED_KEYS = 16, /* In a tile. */
};

/* Whether attention_absorbed.cu has a kernel for so many heads on keys of this width. */
bool cuda_can_absorb(enum dtype compute, int64_t heads, int64_t width);
/* Whether the op is one for that kernel, if its rows are aligned. */
bool cuda_is_absorbed(const struct cached_attention *a);

/* How attention_cached.cu divides the op. A block takes one chunk of the members that read a key
 * head in a group of queries, and one span of the result's features. */
struct cached_blocks {
    int32_t groups, key_heads, heads_per_key, members, chunks, spans;
    int32_t team_size, threads;
    bool is_grouped; /* Otherwise each query is a group. */
};

struct cached_blocks cuda_cached_blocks(const struct cached_attention *a, bool is_aligned);
/* How many keys a block reads for a query. */
int32_t cuda_cached_keys(const struct cached_attention *a);
