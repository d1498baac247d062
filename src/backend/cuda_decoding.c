#include "backend/cuda_decoding.h"

enum {
    WIDEST_TEAM = 32, /* Larger heads take several blocks. */
    FEWEST_THREADS = 128,
    BUSY_THREADS = 1 << 16, /* Enough to keep the memory of the largest card busy. */
};

bool cuda_can_absorb(enum dtype compute, int64_t heads, int64_t width) {
    return compute == DTYPE_BF16 && heads <= CUDA_ABSORBED_HEADS &&
           (width == 512 || width == 768 || width == 1024);
}

bool cuda_is_absorbed(const struct cached_attention *a) {
    return cached_is_absorbed(a) && cuda_can_absorb(a->source.k.type, a->heads, a->head_size);
}

int32_t cuda_cached_keys(const struct cached_attention *a) {
    const int32_t own = a->own.lookup.longest;
    return (a->window ? (int32_t)min_of(own, a->window) : own) + a->source.lookup.longest;
}

struct cached_blocks cuda_cached_blocks(const struct cached_attention *a, bool is_aligned) {
    struct cached_blocks b = {
        .is_grouped = a->groups.largest > 1 && a->own.k.rows == 0, /* Beams' own keys differ. */
        .key_heads = cached_key_heads(a),
        .heads_per_key = a->heads / cached_key_heads(a),
        .team_size = 1,
        .threads = FEWEST_THREADS,
    };
    b.groups = b.is_grouped ? a->groups.count : (int32_t)a->q.rows;
    const int32_t sharing = (b.is_grouped ? a->groups.largest : 1) * b.heads_per_key;
    b.members = is_aligned && sharing > 1 ? CUDA_CACHED_MEMBERS : 1;
    b.chunks = (int32_t)divide_up(sharing, b.members);
    while (b.team_size < WIDEST_TEAM && b.team_size * CUDA_CACHED_FEATURES < a->head_size)
        b.team_size *= 2;
    b.spans = (int32_t)divide_up(a->head_size, (int64_t)b.team_size * CUDA_CACHED_FEATURES);

    /* A few blocks would wait for one round of loads after another, so they get more teams. */
    const int64_t blocks = (int64_t)b.groups * b.key_heads * b.chunks * b.spans;
    while (b.threads < CUDA_CACHED_THREADS / (b.members > 1 ? 2 : 1) &&
           blocks * b.threads < BUSY_THREADS &&
           b.threads / b.team_size * CUDA_CACHED_KEYS < cuda_cached_keys(a))
        b.threads *= 2;
    return b;
}
