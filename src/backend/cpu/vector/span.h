/* span.h: a run of fp32 or bf16 elements, of any length, read and written as vectors of floats. */
#pragma once
#include "backend/cpu/vector/vector.h"

struct span {
    void *data;
    int64_t count;
    bool is_bf16;
};

#define FOR_VECTORS(index, count) for (int64_t index = 0; index < (count); index += LANES)

INLINE void *address_in(struct span s, int64_t i) {
    return (char *)s.data + i * (s.is_bf16 ? 2 : 4);
}

INLINE struct span floats_at(float *data, int64_t count) {
    return (struct span){data, count, false};
}

/* Some elements of a row. Those of a dense tensor may run on through the rows after it. */
INLINE struct span span_in(tensor x, int64_t row, int64_t first, int64_t count) {
    struct span s = {x.data, count, x.type == DTYPE_BF16};
    if (s.data) s.data = address_in(s, row * x.stride + first);
    return s;
}

INLINE struct span row_of(tensor x, int64_t row) { return span_in(x, row, 0, x.cols); }

INLINE float *floats_of(tensor x, int64_t row) { return row_of(x, row).data; }

INLINE vec load_whole(const void *from, bool is_bf16) {
    return is_bf16 ? load_bf16(from) : load_floats(from);
}

INLINE void store_whole(void *to, bool is_bf16, vec x) {
    if (is_bf16)
        store_bf16(to, x);
    else
        store_floats(to, x);
}

INLINE vec_bool first_lanes(int64_t count) {
    vec_bool lanes;
    for (int i = 0; i < LANES; i++) lanes[i] = i;
    return lanes < (int32_t)count;
}

static __attribute__((noinline)) vec load_tail(const void *from, bool is_bf16, int64_t count,
                                               float filler) {
    float whole[LANES] = {0};
    memcpy(whole, from, (size_t)count * (is_bf16 ? 2 : 4));
    return choose(first_lanes(count), load_whole(whole, is_bf16), splat(filler));
}

static __attribute__((noinline)) void store_tail(void *to, bool is_bf16, int64_t count, vec x) {
    float whole[LANES];
    store_whole(whole, is_bf16, x);
    memcpy(to, whole, (size_t)count * (is_bf16 ? 2 : 4));
}

/* Lanes past the end hold `filler`. */
INLINE vec load_or(struct span s, int64_t i, float filler) {
    if (__builtin_expect(i + LANES <= s.count, 1)) return load_whole(address_in(s, i), s.is_bf16);
    return load_tail(address_in(s, i), s.is_bf16, s.count - i, filler);
}

INLINE vec load(struct span s, int64_t i) { return load_or(s, i, 0); }

INLINE void store(struct span s, int64_t i, vec x) {
    if (__builtin_expect(i + LANES <= s.count, 1))
        store_whole(address_in(s, i), s.is_bf16, x);
    else
        store_tail(address_in(s, i), s.is_bf16, s.count - i, x);
}

/* Into the second-level cache, for rows that lie too far apart for the processor to foresee. */
INLINE void prefetch_span(struct span s) {
    for (int64_t i = 0; i < s.count; i += s.is_bf16 ? 32 : 16)
        __builtin_prefetch(address_in(s, i), 0, 2);
}

static inline void clear_span(struct span s) {
    if (s.count > 0) memset(s.data, 0, (size_t)s.count * (s.is_bf16 ? 2 : 4));
}

/* to = factor from. `to` may be longer, up to the next whole vector, and gets zeros there. */
static inline void scale_span(struct span to, float factor, struct span from) {
    FOR_VECTORS(i, from.count) store(to, i, factor * load(from, i));
}

static inline void cap_span(struct span s, float cap) {
    const float inverse = 1 / cap;
    FOR_VECTORS(i, s.count) store(s, i, cap * hyperbolic_tangent(load(s, i) * inverse));
}

static inline void add_span(struct span to, struct span from) {
    FOR_VECTORS(i, to.count) store(to, i, load(to, i) + load(from, i));
}

/* Room for `count` floats that starts on a cache line, as a number of floats. */
INLINE int64_t whole_lines(int64_t count) { return round_up(count, 16); }
