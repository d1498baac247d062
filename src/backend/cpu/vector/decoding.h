/* decoding.h: attention over the KV cache.
 *
 * A thread takes one key head of one row's beams at a time. Up to four pairs of a query and a head
 * then share each read of a key and of a value, and each sums as it would alone. */
#pragma once
#include "backend/cpu/vector/attention.h"
#include "backend/cpu/vector/block_product.h"

enum { READERS = 4, CACHED_KEYS = 64, STRIP = STRIP_VECTORS * LANES };

static int64_t decoding_scratch(const struct backend *backend, int64_t head_size) {
    return (int64_t)backend->request.threads * 2 * READERS * round_up(head_size, 64);
}

/* A head of a query, with its online softmax. */
struct reader {
    int64_t query, head;
    float *q, *out; /* With zeros up to a whole strip. */
    float largest, sum;
};

/* Some keys of one head. The last stands in for those past it, up to a multiple of four. */
struct cached_block {
    const char *k[CACHED_KEYS], *v[CACHED_KEYS];
    int64_t count, size;
    float weights[READERS][CACHED_KEYS];
};

/* What the loops are compiled for. Without `is_whole`, a head may end within a strip. */
struct block_form {
    int readers;
    bool is_bf16, is_whole;
};

INLINE vec load_cached(const char *from, int64_t i, int64_t size, struct block_form form) {
    const struct span head = {(void *)from, size, form.is_bf16};
    if (form.is_whole) return load_whole(address_in(head, i), form.is_bf16);
    return i < size ? load(head, i) : splat(0);
}

/* The rows of a cache lie far apart, so keys prefetch their values, and those the next keys. */
INLINE void prefetch_strip(const char *from, int64_t i, struct block_form form) {
    const int64_t size = form.is_bf16 ? 2 : 4;
    UNROLL for (int64_t at = 0; at < STRIP * size; at += 64)
        __builtin_prefetch(from + i * size + at, 0, 2);
}

INLINE void score_keys(struct cached_block *b, const struct reader *readers,
                       struct block_form form) {
    enum { KEYS = 4 };
    for (int64_t key = 0; key < b->count; key += KEYS) {
        vec sums[READERS][KEYS] = {{{0}}};
        for (int64_t strip = 0; strip < b->size; strip += STRIP) {
            UNROLL for (int j = 0; j < KEYS; j++) prefetch_strip(b->v[key + j], strip, form);
            FOR_STRIP(v) UNROLL for (int j = 0; j < KEYS; j++) {
                const int64_t i = strip + v * LANES;
                const vec k = load_cached(b->k[key + j], i, b->size, form);
                UNROLL for (int r = 0; r < form.readers; r++) sums[r][j] =
                    multiply_add(load_floats(readers[r].q + i), k, sums[r][j]);
            }
        }
        UNROLL for (int r = 0; r < form.readers; r++) {
            const quad scores = sum_four(sums[r]);
            memcpy(&b->weights[r][key], &scores, sizeof scores);
        }
    }
}

INLINE void add_values(const struct cached_block *b, const struct reader *readers,
                       struct block_form form) {
    for (int64_t strip = 0; strip < b->size; strip += STRIP) {
        vec sums[READERS][STRIP_VECTORS];
        UNROLL for (int r = 0; r < form.readers; r++) FOR_STRIP(v) sums[r][v] =
            load_floats(readers[r].out + strip + v * LANES);
        for (int64_t key = 0; key < b->count; key++) {
            prefetch_strip(b->k[key], b->size + strip, form);
            FOR_STRIP(v) {
                const vec value = load_cached(b->v[key], strip + v * LANES, b->size, form);
                UNROLL for (int r = 0; r < form.readers; r++) sums[r][v] =
                    multiply_add(splat(b->weights[r][key]), value, sums[r][v]);
            }
        }
        UNROLL for (int r = 0; r < form.readers; r++) FOR_STRIP(v)
            store_floats(readers[r].out + strip + v * LANES, sums[r][v]);
    }
}

/* Turns scores into weights. The first key is at `distance` from the query. */
static void weigh_keys(float *weights, int64_t count, struct reader *reader,
                       const struct cached_attention *a, tensor bias, int64_t distance) {
    const float cap = (float)a->cap;
    if (cap != 0) cap_span(floats_at(weights, count), cap);
    for (int64_t j = 0; bias.rows && j < count; j++)
        weights[j] += floats_of(bias, reader->head)[bias_column(bias, distance + j)];

    vec most = splat(reader->largest), sum = {0}, scores[CACHED_KEYS / LANES];
    FOR_VECTORS(j, count) {
        scores[j / LANES] =
            choose(first_lanes(count - j), load_floats(weights + j), splat(-INFINITY));
        most = larger(scores[j / LANES], most);
    }
    const float largest = largest_of(most);
    FOR_VECTORS(j, count) {
        const vec weight = exponential(scores[j / LANES] - largest);
        store_floats(weights + j, weight);
        sum += weight;
    }
    if (reader->sum != 0 && largest != reader->largest) {
        const float fading = expf(reader->largest - largest);
        const struct span out = floats_at(reader->out, round_up(a->head_size, LANES));
        scale_span(out, fading, out);
        reader->sum *= fading;
    }
    reader->largest = largest;
    reader->sum += sum_of(sum);
}

/* Readers that see the same keys. A form's further readers repeat the last. */
struct reading {
    const struct cached_attention *op;
    const struct cached_keys *keys;
    struct reader *readers;
    int64_t count, key_head;
};

INLINE void read_keys_as(const struct reading *reading, struct block_form form) {
    const struct cached_attention *a = reading->op;
    const struct cached_keys *keys = reading->keys;
    const int64_t query = reading->readers->query, length = keys->lookup.lengths[query];
    const int64_t column = reading->key_head * a->head_size;
    const bool is_own = keys == &a->own;
    struct reader readers[READERS];
    for (int r = 0; r < form.readers; r++)
        readers[r] = reading->readers[min_of(r, reading->count - 1)];
    struct cached_block b;
    b.size = a->head_size;
    for (int64_t first = is_own ? cached_first_key(a, query) : 0; first < length;
         first += CACHED_KEYS) {
        b.count = min_of(CACHED_KEYS, length - first);
        for (int64_t j = 0; j < round_up(b.count, 4); j++) {
            const int64_t row = cached_row(&keys->lookup, query, min_of(first + j, length - 1));
            const int64_t size = form.is_bf16 ? 2 : 4;
            b.k[j] = (const char *)keys->k.data + (row * keys->k.stride + column) * size;
            b.v[j] = (const char *)keys->v.data + (row * keys->v.stride + column) * size;
        }
        score_keys(&b, readers, form);
        for (int64_t r = 0; r < reading->count; r++)
            weigh_keys(b.weights[r], b.count, &reading->readers[r], a,
                       is_own ? a->bias : (tensor){0}, first - (length - 1));
        for (int r = 1; r < form.readers; r++)
            if (r >= reading->count) memcpy(b.weights[r], b.weights[r - 1], sizeof b.weights[r]);
        add_values(&b, readers, form);
    }
}

static void read_keys(const struct reading *r) {
    const bool is_bf16 = r->keys->k.type == DTYPE_BF16;
    if (r->op->head_size % STRIP)
        for (int64_t i = 0; i < r->count; i++)
            read_keys_as(&(struct reading){r->op, r->keys, r->readers + i, 1, r->key_head},
                         (struct block_form){1, is_bf16, false});
    else if (r->count == 1 && is_bf16)
        read_keys_as(r, (struct block_form){1, true, true});
    else if (r->count == 1)
        read_keys_as(r, (struct block_form){1, false, true});
    else if (is_bf16)
        read_keys_as(r, (struct block_form){READERS, true, true});
    else
        read_keys_as(r, (struct block_form){READERS, false, true});
}

INLINE struct span head_in(const struct cached_attention *a, tensor x, int64_t row, int64_t head) {
    return span_in(x, row, head * a->head_size, a->head_size);
}

static void load_query(const struct cached_attention *a, const struct reader *r) {
    scale_span(floats_at(r->q, round_up(a->head_size, LANES)), a->scale != 0 ? (float)a->scale : 1,
               head_in(a, a->q, r->query, r->head));
}

static void store_result(const struct cached_attention *a, const struct reader *r) {
    scale_span(head_in(a, a->out, r->query, r->head), 1 / r->sum, floats_at(r->out, a->head_size));
}

static void attend_readers(const struct cached_attention *a, struct reader *readers, int64_t count,
                           int64_t key_head) {
    const int64_t padded = round_up(a->head_size, STRIP);
    for (struct reader *r = readers; r < readers + count; r++) {
        FOR_VECTORS(i, padded) store_floats(r->q + i, splat(0)), store_floats(r->out + i, splat(0));
        load_query(a, r);
    }
    for (int64_t first = 0, end = 0; a->own.k.rows && first < count; first = end) {
        while (end < count && readers[end].query == readers[first].query) end++;
        read_keys(&(struct reading){a, &a->own, readers + first, end - first, key_head});
    }
    if (a->source.k.rows) read_keys(&(struct reading){a, &a->source, readers, count, key_head});
    for (int64_t r = 0; r < count; r++) store_result(a, &readers[r]);
}

struct scattering {
    tensor cache, x;
    const int32_t *rows;
};

static void scatter_some_rows(const void *context, struct part part) {
    const struct scattering *s = context;
    const size_t bytes = (size_t)s->x.cols * dtype_size(s->x.type);
    for (int64_t t = part.first; t < part.end && bytes; t++)
        memcpy(row_of(s->cache, s->rows[t]).data, row_of(s->x, t).data, bytes);
}

static void scatter_rows(struct backend *backend, tensor cache, tensor x, const int32_t *rows) {
    cpu_split(backend, x.rows, x.cols, scatter_some_rows, &(struct scattering){cache, x, rows});
}

static void store_new_key(const struct cached_attention *a, int64_t query, int64_t key_head) {
    const int64_t row = cached_row(&a->own.lookup, query, a->own.lookup.lengths[query] - 1);
    scale_span(head_in(a, a->own.k, row, key_head), 1, head_in(a, a->new_k, query, key_head));
    scale_span(head_in(a, a->own.v, row, key_head), 1, head_in(a, a->new_v, query, key_head));
}

struct cached_job {
    const struct cached_attention *op;
    float *scratch;
};

static void attend_cached_heads(const void *context, struct part part) {
    const struct cached_job *job = context;
    const struct cached_attention *a = job->op;
    const int64_t key_heads = cached_key_heads(a), heads = a->heads / key_heads;
    const int64_t stride = round_up(a->head_size, 64);
    float *room = job->scratch + stride * 2 * READERS * part.thread;
    for (int64_t item = part.first; item < part.end; item++) {
        const int64_t group = item / key_heads, key_head = item % key_heads;
        const int64_t end = a->groups.offsets ? a->groups.offsets[group + 1] : group + 1;
        struct reader readers[READERS];
        int64_t count = 0;
        for (int64_t query = a->groups.offsets ? a->groups.offsets[group] : group; query < end;
             query++) {
            if (a->new_k.rows) store_new_key(a, query, key_head);
            for (int64_t head = key_head * heads; head < (key_head + 1) * heads; head++) {
                float *q = room + 2 * count * stride;
                readers[count++] = (struct reader){query, head, q, q + stride, -INFINITY, 0};
                if (count < READERS) continue;
                attend_readers(a, readers, count, key_head);
                count = 0;
            }
        }
        if (count) attend_readers(a, readers, count, key_head);
    }
}

static void attend_by_key_heads(struct backend *backend, const struct cached_attention *a) {
    const struct cached_job job = {a,
                                   cpu_scratch(backend, decoding_scratch(backend, a->head_size))};
    const int64_t keys = a->own.lookup.longest + a->source.lookup.longest;
    const int64_t groups = a->groups.offsets ? a->groups.count : a->q.rows;
    if (a->heads)
        cpu_split_guided(backend, groups * cached_key_heads(a), 2 * keys * a->head_size,
                         attend_cached_heads, &job);
}
