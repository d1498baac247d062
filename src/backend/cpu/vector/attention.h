/* attention.h: FlashAttention for the CPU, on fp32 copies whatever the compute type.
 *
 * A thread takes one head of one sequence at a time, and walks it in panels of queries and
 * blocks of keys, so that scores never leave the cache. Scores lie with the queries along the
 * vectors: the softmax then needs no sums across lanes, and keys and values no transposing. */
#pragma once
#include "backend/cpu/vector/attention_scores.h"

#include <float.h>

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
    /* Finite, because a window may hide all of the first block from a query. */
    for (int i = 0; i < PANEL; i++) s.largest[i] = -FLT_MAX;
    bool has_begun = false;
    FOR_KEY_BLOCKS(set, first, p) {
        const struct meeting m = meet_keys(h, p, set, first);
        weigh_scores(h->w.scores.data, &s, &m, p);
        for (int64_t i = 0; has_begun && i < p->count; i++) {
            const struct span out = floats_at(line_of(h->w.result, i), padded);
            if (s.fading[i] != 1) scale_span(out, s.fading[i], out);
        }
        h->multiply(h->w.result, transposed(h->w.scores), rows_from(h->w.v, m.row),
                    (struct sides){p->count, size, m.count}, has_begun);
        has_begun = true;
    }
    const tensor out = at_panel(h, p, h->op->out);
    float *lse = lse_of(h, p);
    for (int64_t i = 0; i < p->count; i++) {
        const bool saw_keys = s.sums[i] != 0;
        lse[i] = saw_keys ? s.largest[i] + logf(s.sums[i]) : 0;
        if (saw_keys)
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

static void sum_side_bias(const struct head *h, const struct meeting *m, const struct panel *p) {
    for (int64_t query = 0; query < p->count;) {
        const struct side_run run = side_run_from(h, m, p, query);
        float *d_bias = h->w.d_side_bias + run.distances;
        for (int64_t j = 0; j < m->count; j++)
            d_bias[j] +=
                sum_of(keep_where(run.lanes, load_floats(line_of(h->w.d_scores, j) + run.vector)));
        query = run.end;
    }
}

static void bend_scores_backward(const struct workspace *w, const struct meeting *m,
                                 const struct panel *p) {
    for (int64_t j = 0; j < m->count; j++) FOR_VECTORS(i, p->count) {
            float *d_score = line_of(w->d_scores, j) + i;
            store_floats(d_score, load_floats(d_score) * load_floats(line_of(w->slopes, j) + i));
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
    FOR_KEY_BLOCKS(set, first, p) {
        const struct meeting m = meet_keys(h, p, set, first);
        h->multiply(w->d_scores, as_is(rows_from(w->v, m.row)), w->d_out_across,
                    (struct sides){m.count, p->count, size}, false);
        weigh_scores_backward(w->scores.data, w->d_scores.data,
                              m.bias ? w->d_bias + distances_of(h, p, first) : NULL, &s, &m, p);
        if (m.has_side_bias) sum_side_bias(h, &m, p);
        if (bends_scores(h->op)) bend_scores_backward(w, &m, p);
        const struct sides by_key = {m.count, size, p->count};
        h->multiply(rows_from(w->d_v, m.row), as_is(w->scores), w->d_out, by_key, true);
        h->multiply(rows_from(w->d_k, m.row), as_is(w->d_scores), w->q, by_key, true);
        h->multiply(w->result, transposed(w->d_scores), rows_from(w->k, m.row),
                    (struct sides){p->count, size, m.count}, true);
    }
    unpack(at_panel(h, p, g->d_q), w->result);
}

/* Adds to w.d_k and w.d_v. `bias_sums` is like the bias, followed by the side bias. */
static void attend_head_backward(const struct head *h, const struct attention_grads *g,
                                 float *bias_sums) {
    const tensor bias = h->op->bias, side_bias = h->op->side.bias;
    const int64_t distances = has_bias_or_mask(h->op) ? distance_count(h) : 0;
    const int64_t side_keys = h->side_keys.count;
    clear_span(floats_at(h->w.d_bias, distances));
    clear_span(floats_at(h->w.d_side_bias, 2 * side_keys));
    for (int64_t first = 0; first < h->queries.count; first += PANEL) {
        const struct panel p = load_panel(h, first);
        attend_panel_backward(h, &p, g);
    }
    float *sums = bias_sums + h->index * bias.cols;
    for (int64_t i = 0; bias.rows && i < distances; i++)
        sums[bias_column(bias, h->keys.count - i)] += h->w.d_bias[i];
    for (int64_t i = 0; side_bias.rows && i < 2 * side_keys; i++)
        sums[tensor_count(bias) + bias_column(bias, i - side_keys)] += h->w.d_side_bias[i];
}

static void clear_key_grads(const struct head *h) {
    const int64_t rows = side_row(h) + round_up(h->side_keys.count, TILE_ROWS);
    clear_rows(h->w.d_k, 0, rows);
    clear_rows(h->w.d_v, 0, rows);
}

static void store_key_grads(const struct head *h, const struct attention_grads *g) {
    unpack(at_keys(h, g->d_k, h->keys), h->w.d_k);
    unpack(at_keys(h, g->d_v, h->keys), h->w.d_v);
    if (h->side_keys.count == 0) return;
    unpack(at_keys(h, g->d_side_k, h->side_keys), rows_from(h->w.d_k, side_row(h)));
    unpack(at_keys(h, g->d_side_v, h->side_keys), rows_from(h->w.d_v, side_row(h)));
}

/* ---- Both ---- */

struct attention_job {
    const struct attention *op;
    const struct attention_grads *grads; /* NULL in the forward. */
    tile_product *multiply;
    float *workspaces, *bias_sums;
    struct head_extent most;
    int64_t item_heads; /* In the backward, one thread takes all that add to a key's gradient. */
};

/* Each thread's workspace, then each part's sums for the biases. */
static int64_t attention_floats(const struct backend *backend, struct head_extent most,
                                int64_t bias_count) {
    return backend->request.threads * lay_out_workspace(NULL, most).floats +
           cpu_most_parts(backend) * whole_lines(bias_count);
}

static int64_t attention_scratch(const struct backend *backend, const struct workload *w) {
    const struct head_extent most = {w->longest, w->has_side_keys ? w->longest : 0, w->head_size};
    return attention_floats(backend, most,
                            (1 + w->has_side_keys) * w->heads * (2 * w->max_distance + 1));
}

static struct range tokens_of(const struct sequences *s, int64_t row) {
    return (struct range){s->offsets[row], s->offsets[row + 1] - s->offsets[row]};
}

static int64_t bias_count(const struct attention *a) {
    return tensor_count(a->bias) + tensor_count(a->side.bias);
}

static float *bias_sums_of(const struct attention_job *job, int part) {
    return job->bias_sums + part * whole_lines(bias_count(job->op));
}

/* The forward's items go row by row, as the matmuls' do. The backward's go head by head, so that
 * each of its fixed parts holds long and short sequences alike. */
static void attend_heads(const void *context, struct part part) {
    const struct attention_job *job = context;
    const struct attention *a = job->op;
    const int64_t each = lay_out_workspace(NULL, job->most).floats;
    float *bias_sums = bias_sums_of(job, part.index);
    struct head h = {.op = a,
                     .multiply = job->multiply,
                     .w = lay_out_workspace(job->workspaces + part.thread * each, job->most)};
    if (job->grads) clear_span(floats_at(bias_sums, bias_count(a)));
    for (int64_t item = part.first; item < part.end; item++) {
        const int64_t row = job->grads ? item % a->queries.count : item / a->heads;
        const int64_t first_head =
            job->grads ? item / a->queries.count * job->item_heads : item % a->heads;
        h.index = first_head;
        h.queries = tokens_of(&a->queries, row);
        h.keys = tokens_of(&a->keys, row);
        if (attention_has_side_keys(a)) h.side_keys = tokens_of(&a->side.keys, row);
        load_keys(&h);
        if (job->grads) clear_key_grads(&h);
        for (int64_t index = first_head; index < first_head + job->item_heads; index++) {
            h.index = index;
            h.salts = dropout_salts_of(a->dropout, (uint32_t)(a->first_head + index));
            load_biases(&h);
            if (job->grads)
                attend_head_backward(&h, job->grads, bias_sums);
            else
                attend_head(&h);
        }
        if (job->grads) store_key_grads(&h, job->grads);
    }
}

/* Runs the forward when there are no gradients. */
static void run_attention(struct backend *backend, const struct attention_grads *g,
                          const struct attention *a) {
    struct attention_job job = {
        .op = a,
        .grads = g,
        .multiply = multiply_tiles,
        .most = {max_of(a->queries.longest, a->keys.longest), a->side.keys.longest, a->head_size},
        .item_heads = g ? attention_group(a) : 1};
#if VECTOR_BITS == 512
    if (((const struct cpu *)backend->state)->pairs_tiles) job.multiply = cpu_multiply_paired_tiles;
#endif
    job.workspaces = cpu_scratch(backend, attention_floats(backend, job.most, bias_count(a)));
    job.bias_sums = job.workspaces + attention_floats(backend, job.most, 0);
    const int64_t cost =
        job.item_heads * (job.most.longest + job.most.side_keys) * a->head_size * 4;
    const int64_t items = a->heads / job.item_heads * a->queries.count;
    if (!g) {
        cpu_split_guided(backend, items, cost, attend_heads, &job);
        return;
    }
    const int parts = cpu_split(backend, items, cost, attend_heads, &job);
    const int64_t own = tensor_count(a->bias), side = tensor_count(a->side.bias);
    for (int part = 0; part < parts; part++) {
        float *sums = bias_sums_of(&job, part);
        add_span(floats_at(g->d_bias.data, own), floats_at(sums, own));
        add_span(floats_at(g->d_side_bias.data, side), floats_at(sums + own, side));
    }
}

static void attend(struct backend *backend, const struct attention *a) {
    run_attention(backend, NULL, a);
}

static void attend_backward(struct backend *backend, const struct attention_grads *g,
                            const struct attention *a) {
    run_attention(backend, g, a);
}
