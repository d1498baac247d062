/* attention.h: FlashAttention for the CPU, on fp32 copies whatever the compute type.
 *
 * A thread takes one head of one sequence at a time, and walks it in panels of queries and
 * blocks of keys, so that scores never leave the cache. Scores lie with the queries along the
 * vectors: the softmax then needs no sums across lanes, and keys and values no transposing. */
#pragma once
#include "backend/attention.h"
#include "backend/cpu/vector/packing.h"

enum {
    PANEL = 64,
    KEY_BLOCK = 64,
    PANEL_STRIDE = PANEL + 16, /* Keeps a column out of just a few sets of the cache. */
};

/* One thread's workspace. */
struct workspace {
    struct matrix k, v, d_k, d_v;         /* [keys, head size] */
    struct matrix q, d_out, result;       /* [PANEL, head size]; the result is out or d_q */
    struct matrix q_across, d_out_across; /* [head size, PANEL] */
    struct matrix scores, d_scores;       /* [KEY_BLOCK, PANEL] */
    float *bias, *d_bias;                 /* By query - key + keys, and -infinity at hidden keys. */
    int64_t floats;
};

static struct matrix take_matrix(struct workspace *w, float *room, int64_t rows, int64_t cols) {
    const struct matrix taken = {room ? room + w->floats : NULL, whole_lines(cols)};
    w->floats += rows * taken.stride;
    return taken;
}

/* With no memory, this only counts. */
static struct workspace lay_out_workspace(float *room, int64_t longest, int64_t head_size) {
    const int64_t keys = round_up(longest, TILE_ROWS), distances = 2 * longest + PANEL;
    struct workspace w = {0};
    w.k = take_matrix(&w, room, keys, head_size);
    w.v = take_matrix(&w, room, keys, head_size);
    w.d_k = take_matrix(&w, room, keys, head_size);
    w.d_v = take_matrix(&w, room, keys, head_size);
    w.q = take_matrix(&w, room, PANEL, head_size);
    w.d_out = take_matrix(&w, room, PANEL, head_size);
    w.result = take_matrix(&w, room, PANEL, head_size);
    w.q_across = take_matrix(&w, room, head_size, PANEL);
    w.d_out_across = take_matrix(&w, room, head_size, PANEL);
    w.scores = take_matrix(&w, room, KEY_BLOCK, PANEL_STRIDE);
    w.d_scores = take_matrix(&w, room, KEY_BLOCK, PANEL_STRIDE);
    w.bias = take_matrix(&w, room, 1, distances).data;
    w.d_bias = take_matrix(&w, room, 1, distances).data;
    return w;
}

/* Each thread's workspace, then each part's sums for the bias. */
static int64_t attention_scratch(const struct backend *backend, int64_t longest, int64_t head_size,
                                 int64_t bias_count) {
    return backend->request.threads * lay_out_workspace(NULL, longest, head_size).floats +
           cpu_most_parts(backend) * whole_lines(bias_count);
}

struct attention_job {
    const struct attention *op;
    const struct attention_grads *grads; /* NULL in the forward. */
    tile_product *multiply;
    float *workspaces, *bias_sums;
    int64_t longest;
};

/* One head of one sequence. */
struct head {
    const struct attention *op;
    int64_t index;
    struct range queries, keys;
    struct dropout_salts salts;
    tile_product *multiply;
    struct workspace w;
};

struct panel {
    int64_t first, count; /* Its queries, counted within the sequence. */
    int64_t keys;         /* The keys that any of the queries sees. */
    uint32_t codes[PANEL];
};

static tensor head_at(const struct head *h, tensor x, int64_t first_token, int64_t tokens) {
    const int64_t size = h->op->head_size;
    return tensor_cols(tensor_rows(x, first_token, tokens), h->index * size, size);
}

static tensor at_keys(const struct head *h, tensor x) {
    return head_at(h, x, h->keys.first, h->keys.count);
}

static tensor at_panel(const struct head *h, const struct panel *p, tensor x) {
    return head_at(h, x, h->queries.first + p->first, p->count);
}

static float *lse_of(const struct head *h, const struct panel *p) {
    return floats_of(h->op->lse, h->index) + h->queries.first + p->first;
}

INLINE int64_t bias_column(tensor bias, int64_t distance) {
    const int64_t max_distance = bias.cols / 2;
    return max_distance + max_of(-max_distance, min_of(distance, max_distance));
}

static int64_t distance_count(const struct head *h) {
    return h->keys.count + round_up(h->queries.count, LANES);
}

/* Where a key's distances to the queries of a panel begin, in w.bias and w.d_bias. */
INLINE int64_t distances_of(const struct head *h, const struct panel *p, int64_t key) {
    return p->first - key + h->keys.count;
}

static void load_head(const struct head *h) {
    const tensor bias = h->op->bias;
    pack(h->w.k, at_keys(h, h->op->k));
    pack(h->w.v, at_keys(h, h->op->v));
    if (!bias.rows) return;
    const float *by_column = floats_of(bias, h->index);
    for (int64_t i = 0, count = distance_count(h); i < count; i++) {
        const int64_t distance = h->keys.count - i;
        const bool hidden = h->op->causal && distance > 0;
        h->w.bias[i] = hidden ? -INFINITY : by_column[bias_column(bias, distance)];
    }
}

static struct panel load_panel(const struct head *h, int64_t first) {
    const struct attention *a = h->op;
    struct panel p = {.first = first, .count = min_of(PANEL, h->queries.count - first)};
    p.keys = a->causal ? min_of(h->keys.count, first + p.count) : h->keys.count;
    if (a->dropout.threshold) {
        const uint32_t place = (uint32_t)a->queries.token_indices[h->queries.first + first];
        for (uint32_t i = 0; i < PANEL; i++) p.codes[i] = dropout_code(h->salts.row, place + i);
    }
    pack(h->w.q, at_panel(h, &p, a->q));
    transpose(h->w.q_across, h->w.q, p.count, a->head_size);
    return p;
}

/* A block of keys against a panel, and what its inner loops need. */
struct meeting {
    int64_t first, count;
    const float *bias; /* At the first key, moving back by one with each key; or NULL. */
    uint32_t threshold, codes[KEY_BLOCK];
    float scale;
};

static float dropout_scale(const struct attention *a) {
    return a->dropout.threshold ? (float)a->dropout.scale : 1;
}

/* Leaves q k' in w.scores. */
static struct meeting meet_keys(const struct head *h, const struct panel *p, int64_t first) {
    const struct attention *a = h->op;
    struct meeting m = {.first = first,
                        .count = min_of(KEY_BLOCK, p->keys - first),
                        .bias = a->bias.rows ? h->w.bias + distances_of(h, p, first) : NULL,
                        .threshold = a->dropout.threshold,
                        .scale = dropout_scale(a)};
    if (m.threshold) {
        const uint32_t place = (uint32_t)a->keys.token_indices[h->keys.first + first];
        for (uint32_t j = 0; j < KEY_BLOCK; j++)
            m.codes[j] = dropout_code(h->salts.column, place + j);
    }
    h->multiply(h->w.scores, as_is(rows_from(h->w.k, first)), h->w.q_across,
                (struct sides){m.count, p->count, a->head_size}, false);
    return m;
}

INLINE vec biased(const struct meeting *m, int64_t key, int64_t query, vec score) {
    return m->bias ? score + load_floats(m->bias + query - key) : score;
}

/* Dropout without its scale. */
INLINE vec kept(const struct meeting *m, const struct panel *p, int64_t key, int64_t query, vec x) {
    if (!m->threshold) return x;
    return keep_where(dropout_keeps_lanes(p->codes + query, m->codes[key], m->threshold), x);
}

/* ---- Forward ---- */

/* The online softmax, for each query of a panel. */
struct running_softmax {
    float largest[PANEL], sums[PANEL];
    float fading[PANEL]; /* The factor by which the latest block rescaled the earlier ones. */
};

/* Turns a block's scores into weights, relative to the largest score so far. Dropout's scale
 * comes last, so that the largest weight is 1 and loses nothing to rounding. */
static void weigh_scores(float *restrict scores, struct running_softmax *restrict s,
                         const struct meeting *restrict m, const struct panel *restrict p) {
    FOR_VECTORS(i, p->count) {
        const vec before = load_floats(s->largest + i);
        vec largest = before, sum = {0};
        for (int64_t j = 0; j < m->count; j++) {
            float *at = scores + j * PANEL_STRIDE + i;
            const vec score = biased(m, j, i, load_floats(at));
            store_floats(at, score);
            largest = larger(score, largest);
        }
        for (int64_t j = 0; j < m->count; j++) {
            float *at = scores + j * PANEL_STRIDE + i;
            const vec weight = exponential(load_floats(at) - largest);
            store_floats(at, kept(m, p, j, i, weight));
            sum += weight;
        }
        const vec fading = exponential(before - largest);
        store_floats(s->largest + i, largest);
        store_floats(s->fading + i, fading);
        store_floats(s->sums + i, multiply_add(load_floats(s->sums + i), fading, sum));
    }
}

static void attend_panel(const struct head *h, const struct panel *p) {
    const int64_t size = h->op->head_size, padded = round_up(size, LANES);
    struct running_softmax s = {.sums = {0}};
    for (int i = 0; i < PANEL; i++) s.largest[i] = -INFINITY;
    for (int64_t first = 0; first < p->keys; first += KEY_BLOCK) {
        const struct meeting m = meet_keys(h, p, first);
        weigh_scores(h->w.scores.data, &s, &m, p);
        for (int64_t i = 0; first > 0 && i < p->count; i++) {
            const struct span out = floats_at(line_of(h->w.result, i), padded);
            if (s.fading[i] != 1) scale_span(out, s.fading[i], out);
        }
        h->multiply(h->w.result, transposed(h->w.scores), rows_from(h->w.v, first),
                    (struct sides){p->count, size, m.count}, first > 0);
    }
    const tensor out = at_panel(h, p, h->op->out);
    float *lse = lse_of(h, p);
    for (int64_t i = 0; i < p->count; i++) {
        lse[i] = p->keys ? s.largest[i] + logf(s.sums[i]) : 0;
        if (p->keys)
            scale_span(row_of(out, i), dropout_scale(h->op) / s.sums[i],
                       floats_at(line_of(h->w.result, i), padded));
        else
            clear_span(row_of(out, i));
    }
}

static void attend_head(const struct head *h) {
    for (int64_t first = 0; first < h->queries.count; first += PANEL) {
        const struct panel p = load_panel(h, first);
        attend_panel(h, &p);
    }
}

/* ---- Backward ---- */

struct finished_softmax {
    float lse[PANEL];
    float mean_d_p[PANEL]; /* The sum of p d_p over the keys, which is that of out d_out. */
};

static struct finished_softmax recall_softmax(const struct head *h, const struct panel *p) {
    struct finished_softmax s = {.mean_d_p = {0}};
    const tensor out = at_panel(h, p, h->op->out);
    const float *lse = lse_of(h, p);
    for (int64_t i = 0; i < PANEL; i++) s.lse[i] = i < p->count ? lse[i] : INFINITY;
    for (int64_t i = 0; i < p->count; i++) {
        const struct span row = row_of(out, i);
        vec sum = {0};
        FOR_VECTORS(c, row.count)
        sum = multiply_add(load(row, c), load_floats(line_of(h->w.d_out, i) + c), sum);
        s.mean_d_p[i] = sum_of(sum);
    }
    return s;
}

/* Turns scores into the weights after dropout, and those weights' gradients into the scores'. */
static void weigh_scores_backward(float *restrict scores, float *restrict d_scores,
                                  float *restrict d_bias, const struct finished_softmax *restrict s,
                                  const struct meeting *restrict m,
                                  const struct panel *restrict p) {
    for (int64_t j = 0; j < m->count; j++) FOR_VECTORS(i, p->count) {
            const int64_t at = j * PANEL_STRIDE + i;
            const vec score = biased(m, j, i, load_floats(scores + at));
            const vec weight = exponential(score - load_floats(s->lse + i));
            const vec keep = kept(m, p, j, i, splat(m->scale));
            const vec d_score = weight * multiply_add(keep, load_floats(d_scores + at),
                                                      -load_floats(s->mean_d_p + i));
            store_floats(scores + at, weight * keep);
            store_floats(d_scores + at, d_score);
            if (m->bias) store_floats(d_bias + i - j, load_floats(d_bias + i - j) + d_score);
        }
}

static void attend_panel_backward(const struct head *h, const struct panel *p,
                                  const struct attention_grads *g) {
    const struct workspace *w = &h->w;
    const int64_t size = h->op->head_size;
    pack(w->d_out, at_panel(h, p, g->d_out));
    transpose(w->d_out_across, w->d_out, p->count, size);
    const struct finished_softmax s = recall_softmax(h, p);
    clear_rows(w->result, 0, round_up(p->count, TILE_ROWS));
    for (int64_t first = 0; first < p->keys; first += KEY_BLOCK) {
        const struct meeting m = meet_keys(h, p, first);
        h->multiply(w->d_scores, as_is(rows_from(w->v, first)), w->d_out_across,
                    (struct sides){m.count, p->count, size}, false);
        weigh_scores_backward(w->scores.data, w->d_scores.data,
                              w->d_bias + distances_of(h, p, first), &s, &m, p);
        const struct sides by_key = {m.count, size, p->count};
        h->multiply(rows_from(w->d_v, first), as_is(w->scores), w->d_out, by_key, true);
        h->multiply(rows_from(w->d_k, first), as_is(w->d_scores), w->q, by_key, true);
        h->multiply(w->result, transposed(w->d_scores), rows_from(w->k, first),
                    (struct sides){p->count, size, m.count}, true);
    }
    unpack(at_panel(h, p, g->d_q), w->result);
}

static void attend_head_backward(const struct head *h, const struct attention_grads *g,
                                 float *bias_sums) {
    const tensor bias = h->op->bias;
    const int64_t distances = bias.rows ? distance_count(h) : 0;
    clear_rows(h->w.d_k, 0, round_up(h->keys.count, TILE_ROWS));
    clear_rows(h->w.d_v, 0, round_up(h->keys.count, TILE_ROWS));
    clear_span(floats_at(h->w.d_bias, distances));
    for (int64_t first = 0; first < h->queries.count; first += PANEL) {
        const struct panel p = load_panel(h, first);
        attend_panel_backward(h, &p, g);
    }
    unpack(at_keys(h, g->d_k), h->w.d_k);
    unpack(at_keys(h, g->d_v), h->w.d_v);
    for (int64_t i = 0; i < distances; i++)
        bias_sums[h->index * bias.cols + bias_column(bias, h->keys.count - i)] += h->w.d_bias[i];
}

/* ---- Both ---- */

static struct range tokens_of(const struct sequences *s, int64_t row) {
    return (struct range){s->offsets[row], s->offsets[row + 1] - s->offsets[row]};
}

static struct span bias_sums_of(const struct attention_job *job, int part) {
    const int64_t count = tensor_count(job->op->bias);
    return floats_at(job->bias_sums + part * whole_lines(count), count);
}

/* Items go head by head, so that a part holds long and short sequences alike. */
static void attend_heads(const void *context, struct part part) {
    const struct attention_job *job = context;
    const struct attention *a = job->op;
    const int64_t each = lay_out_workspace(NULL, job->longest, a->head_size).floats;
    const struct span bias_sums = bias_sums_of(job, part.index);
    struct head h = {
        .op = a,
        .multiply = job->multiply,
        .w = lay_out_workspace(job->workspaces + part.thread * each, job->longest, a->head_size)};
    if (job->grads) clear_span(bias_sums);
    for (int64_t item = part.first; item < part.end; item++) {
        h.index = item / a->queries.count;
        h.queries = tokens_of(&a->queries, item % a->queries.count);
        h.keys = tokens_of(&a->keys, item % a->queries.count);
        h.salts = dropout_salts_of(a->dropout, (uint32_t)(a->first_head + h.index));
        load_head(&h);
        if (job->grads)
            attend_head_backward(&h, job->grads, bias_sums.data);
        else
            attend_head(&h);
    }
}

/* Runs the forward when there are no gradients. */
static void run_attention(struct backend *backend, const struct attention_grads *g,
                          const struct attention *a) {
    REQUIRE(attention_is_plain(a));
    struct attention_job job = {
        .op = a, .grads = g, .longest = max_of(a->queries.longest, a->keys.longest)};
    job.multiply = multiply_tiles;
#if VECTOR_BITS == 512
    if (((const struct cpu *)backend->state)->pairs_tiles) job.multiply = cpu_multiply_paired_tiles;
#endif
    job.workspaces = cpu_scratch(
        backend, attention_scratch(backend, job.longest, a->head_size, tensor_count(a->bias)));
    job.bias_sums = job.workspaces + attention_scratch(backend, job.longest, a->head_size, 0);
    const int parts = cpu_split(backend, (int64_t)a->heads * a->queries.count,
                                job.longest * a->head_size * 4, attend_heads, &job);
    for (int part = 0; g && part < parts; part++)
        add_span(floats_at(g->d_bias.data, tensor_count(a->bias)), bias_sums_of(&job, part));
}

static void attend(struct backend *backend, const struct attention *a) {
    run_attention(backend, NULL, a);
}

static void attend_backward(struct backend *backend, const struct attention_grads *g,
                            const struct attention *a) {
    run_attention(backend, g, a);
}
