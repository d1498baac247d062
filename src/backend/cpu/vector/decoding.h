/* decoding.h: attention over the KV cache, and top-k. */
#pragma once
#include "backend/cpu/vector/attention.h"
#include "backend/reference/reference.h"

/* Memory is the limit here, so several heads go together, which makes each read of a row long. */
enum { HEAD_GROUP = 16 };

static int64_t decoding_scratch(const struct backend *backend, int64_t head_size) {
    return (int64_t)backend->request.threads * 2 * HEAD_GROUP * whole_lines(head_size);
}

struct cached_job {
    const struct cached_attention *op;
    float *scratch;
};

/* Some heads of one query, with their online softmax. */
struct head_group {
    const struct cached_attention *op;
    const struct cached_keys *keys; /* The set in hand: own or source. */
    int64_t query, first, count, heads_per_key;
    struct matrix q, out;
    float weights[HEAD_GROUP][KEY_BLOCK], largest[HEAD_GROUP], sums[HEAD_GROUP];
};

INLINE struct span head_in(const struct head_group *g, tensor x, int64_t row, int64_t head) {
    return span_in(x, row, (g->first + head) * g->op->head_size, g->op->head_size);
}

INLINE struct span key_head_in(const struct head_group *g, tensor x, int64_t row, int64_t head) {
    return span_in(x, row, (g->first + head) / g->heads_per_key * g->op->head_size,
                   g->op->head_size);
}

/* The rows of up to four keys; the last of a list stands in for those past its end. */
INLINE void four_rows(int64_t *rows, const struct head_group *g, int64_t key) {
    const int64_t last = g->keys->lookup.lengths[g->query] - 1;
    UNROLL for (int j = 0; j < 4; j++) rows[j] =
        cached_row(&g->keys->lookup, g->query, min_of(key + j, last));
}

static void score_keys(struct head_group *g, int64_t first, int64_t count) {
    const tensor k = g->keys->k;
    for (int64_t key = 0; key < count; key += 4) {
        int64_t rows[4];
        four_rows(rows, g, first + key);
        for (int64_t head = 0; head < g->count; head++) {
            struct span keys[4];
            vec sums[4] = {{0}};
            UNROLL for (int j = 0; j < 4; j++) keys[j] = key_head_in(g, k, rows[j], head);
            FOR_VECTORS(i, keys[0].count) {
                const vec q = load_floats(line_of(g->q, head) + i);
                UNROLL for (int j = 0; j < 4; j++) sums[j] =
                    multiply_add(q, load(keys[j], i), sums[j]);
            }
            const quad scores = sum_four(sums);
            memcpy(&g->weights[head][key], &scores, sizeof scores);
        }
    }
}

static void weigh_keys(struct head_group *g, int64_t head, int64_t first, int64_t count) {
    const tensor bias = g->keys == &g->op->own ? g->op->bias : (tensor){0};
    const int64_t position = g->keys->lookup.lengths[g->query] - 1;
    const float cap = (float)g->op->cap;
    float *weights = g->weights[head];
    for (int64_t j = 0; cap != 0 && j < count; j++) weights[j] = cap * tanhf(weights[j] / cap);
    for (int64_t j = 0; bias.rows && j < count; j++)
        weights[j] += floats_of(bias, g->first + head)[bias_column(bias, first + j - position)];
    for (int64_t j = count; j % LANES; j++) weights[j] = -INFINITY;

    vec most = splat(g->largest[head]), sum = {0};
    FOR_VECTORS(j, count) most = larger(load_floats(weights + j), most);
    const float largest = largest_of(most), fading = expf(g->largest[head] - largest);
    FOR_VECTORS(j, count) {
        const vec weight = exponential(load_floats(weights + j) - largest);
        store_floats(weights + j, weight);
        sum += weight;
    }
    g->largest[head] = largest;
    g->sums[head] = g->sums[head] * fading + sum_of(sum);
    const struct span out = floats_at(line_of(g->out, head), g->out.stride);
    scale_span(out, fading, out);
}

static void add_values(const struct head_group *g, int64_t first, int64_t count) {
    const tensor v = g->keys->v;
    for (int64_t key = 0; key < count; key += 4) {
        int64_t rows[4];
        four_rows(rows, g, first + key);
        for (int64_t head = 0; head < g->count; head++) {
            struct span values[4];
            vec weights[4];
            float *out = line_of(g->out, head);
            UNROLL for (int j = 0; j < 4; j++) {
                values[j] = key_head_in(g, v, rows[j], head);
                weights[j] = splat(g->weights[head][key + j]);
            }
            FOR_VECTORS(i, values[0].count) {
                vec sum = load_floats(out + i);
                UNROLL for (int j = 0; j < 4; j++) sum =
                    multiply_add(weights[j], load(values[j], i), sum);
                store_floats(out + i, sum);
            }
        }
    }
}

static void attend_keys(struct head_group *g, const struct cached_keys *keys, int64_t first) {
    const int64_t length = keys->lookup.lengths[g->query];
    g->keys = keys;
    for (; first < length; first += KEY_BLOCK) {
        const int64_t count = min_of(KEY_BLOCK, length - first);
        score_keys(g, first, count);
        for (int64_t head = 0; head < g->count; head++) weigh_keys(g, head, first, count);
        add_values(g, first, count);
    }
}

static void attend_group(struct head_group *g) {
    const struct cached_attention *a = g->op;
    const int64_t padded = round_up(a->head_size, LANES);
    const float scale = a->scale != 0 ? (float)a->scale : 1;
    clear_rows(g->out, 0, g->count);
    for (int64_t head = 0; head < g->count; head++) {
        scale_span(floats_at(line_of(g->q, head), padded), scale, head_in(g, a->q, g->query, head));
        g->largest[head] = -INFINITY;
        g->sums[head] = 0;
    }
    if (a->own.k.rows) attend_keys(g, &a->own, cached_first_key(a, g->query));
    if (a->source.k.rows) attend_keys(g, &a->source, 0);
    for (int64_t head = 0; head < g->count; head++)
        scale_span(head_in(g, a->out, g->query, head), 1 / g->sums[head],
                   floats_at(line_of(g->out, head), padded));
}

static void attend_cached_heads(const void *context, struct part part) {
    const struct cached_job *job = context;
    const int64_t heads = job->op->heads, stride = whole_lines(job->op->head_size);
    struct head_group g = {.op = job->op};
    g.q = (struct matrix){job->scratch + stride * 2 * HEAD_GROUP * part.thread, stride};
    g.out = rows_from(g.q, HEAD_GROUP);
    for (int64_t item = part.first; item < part.end; item += g.count) {
        g.heads_per_key = heads / cached_key_heads(job->op);
        g.query = item / heads;
        g.first = item % heads;
        g.count = min_of(HEAD_GROUP, min_of(heads - g.first, part.end - item));
        attend_group(&g);
    }
}

static void attend_cached(struct backend *backend, const struct cached_attention *a) {
    const struct cached_job job = {a,
                                   cpu_scratch(backend, decoding_scratch(backend, a->head_size))};
    const int64_t keys = a->own.lookup.longest + a->source.lookup.longest;
    reference_store_new_keys(a);
    cpu_split(backend, a->q.rows * a->heads, 2 * keys * a->head_size, attend_cached_heads, &job);
}

/* ---- Top-k ---- */

struct ranking {
    tensor best, ids, logits, floors;
    int32_t first_id;
};

/* Puts a logit that beats the last of a sorted list into it, after its equals. */
static void insert_logit(float *best, int32_t *ids, int64_t count, float logit, int32_t id) {
    int64_t place = count - 1;
    for (; place > 0 && best[place - 1] < logit; place--) {
        best[place] = best[place - 1];
        ids[place] = ids[place - 1];
    }
    best[place] = logit;
    ids[place] = id;
}

static void rank_rows(const void *context, struct part part) {
    const struct ranking *r = context;
    const int64_t count = r->best.cols;
    for (int64_t t = part.first; t < part.end; t++) {
        const struct span logits = floats_at(floats_of(r->logits, t), r->logits.cols);
        float *best = floats_of(r->best, t);
        int32_t *ids = row_of(r->ids, t).data;
        for (int64_t place = 0; place < count; place++) best[place] = -INFINITY, ids[place] = -1;
        float to_beat = tensor_is_empty(r->floors) ? -INFINITY : *floats_of(r->floors, t);
        int64_t listed = 0;
        FOR_VECTORS(i, logits.count) {
            const vec x = load_or(logits, i, -INFINITY);
            if (!any(x > to_beat)) continue;
            for (int lane = 0; lane < LANES; lane++) {
                if (!(x[lane] > to_beat)) continue;
                listed = min_of(listed + 1, count);
                insert_logit(best, ids, listed, x[lane], r->first_id + (int32_t)i + lane);
                if (listed == count) to_beat = best[count - 1];
            }
        }
    }
}

static void top_logits(struct backend *backend, tensor best, tensor ids, tensor logits,
                       tensor floors, int32_t first_id) {
    const struct ranking ranking = {best, ids, logits, floors, first_id};
    if (best.cols) cpu_split(backend, best.rows, logits.cols, rank_rows, &ranking);
}
