/* prices.c: the launches that each op makes on a GPU, and their times. The table comes from
 * op_list.h, so an op without a price does not compile. docs/internals/timeline.md has the
 * measurements behind the constants. */
#include "backend/timeline.h"

#include "backend/attention.h"
#include "backend/cuda_decoding.h"
#include "backend/cuda_sizes.h"
#include "backend/op_list.h"

#include <math.h>

/* What a kernel takes however small it is. */
static const double kernel_seconds = 2e-6, matmul_seconds = 6.6e-6, attention_seconds = 9e-6;
static const double replayed_matmul_seconds = 2.5e-6;

#define DECLARE(name) static OP_TYPE(name) price_##name;
FOR_EACH_OP(DECLARE)

static const struct card *card_of(const struct backend *backend) { return backend->timeline->card; }

static double bytes_of(tensor t) { return (double)tensor_bytes(t); }

/* A kernel that is bound by the bytes that it reads and writes. With none, it is not launched. */
static void launch(struct backend *backend, enum time_kind kind, double bytes) {
    if (bytes == 0) return;
    timeline_run(backend->timeline, CALL_LAUNCH, kind,
                 kernel_seconds + bytes / card_of(backend)->memory_rate);
}

/* ---- Memory ---- */

static void copy(struct backend *backend, void *to, const void *from, size_t bytes) {
    (void)to, (void)from;
    if (bytes == 0) return;
    timeline_run(backend->timeline, CALL_COPY, TIME_OTHER,
                 kernel_seconds + (double)bytes / card_of(backend)->host_rate);
}

static status finish(struct backend *backend) {
    timeline_sync(backend->timeline);
    return OK;
}

static void price_replay(struct backend *backend, struct graph *graph, void (*issue)(void *),
                         void *context) {
    (void)graph;
    timeline_replay(backend->timeline, issue, context);
}

static void price_zero(struct backend *backend, tensor x) {
    if (tensor_is_empty(x)) return;
    timeline_run(backend->timeline, CALL_FILL, TIME_OTHER,
                 kernel_seconds + bytes_of(x) / card_of(backend)->memory_rate);
}

/* ---- Matmuls ---- */

static double matmul_rate(const struct backend *backend, enum dtype operands) {
    const struct card *card = card_of(backend);
    if (dtype_is_fp8(operands)) return card->fp8_rate;
    if (backend->compute != DTYPE_F32) return card->half_rate;
    return backend->request.precision == PRECISION_TF32 ? card->tf32_rate : card->fp32_rate;
}

/* The arithmetic hides the operands' bytes, but only a third of those by which the result is
 * wider, and none of an old result that is added to. */
static void launch_matmul(struct backend *backend, const struct matmul *m, double inner) {
    if (inner == 0 && !m->accumulate) price_zero(backend, m->c);
    if (inner == 0 || tensor_is_empty(m->c)) return;
    const double results = (double)tensor_count(m->c), rate = card_of(backend)->memory_rate;
    const double wider = bytes_of(m->c) - results * (double)dtype_size(backend->compute);
    const double old = m->accumulate ? bytes_of(m->c) : 0;
    const double computing =
        2 * results * inner / matmul_rate(backend, m->a.type) + (0.66 * wider + old) / rate;
    const double moving = (bytes_of(m->a) + bytes_of(m->b) + bytes_of(m->c) + old) / rate;
    timeline_run(backend->timeline, CALL_PRODUCT, TIME_MATMULS,
                 (backend->timeline->is_replaying ? replayed_matmul_seconds : matmul_seconds) +
                     fmax(computing, moving));
}

static void price_multiply(struct backend *backend, const struct matmul *m) {
    launch_matmul(backend, m, (double)matmul_inner(m));
}

static void price_multiply_heads(struct backend *backend, const struct matmul *m, int32_t heads) {
    launch_matmul(backend, m, (double)m->a.cols / heads);
}

/* ---- Attention ---- */

/* The factors are assumed: only T5's fused kernels with heads of 64 and 128 have been timed. */
static double attention_rate(const struct backend *backend, const struct attention *a) {
    const enum cuda_attention_family family = cuda_attention_family_of(a, backend->compute);
    if (family == CUDA_PORTABLE) return 0.55 * card_of(backend)->fp32_rate;
    const double rate = card_of(backend)->attention_rate / (family == CUDA_GENERAL ? 1.25 : 1);
    /* On later cards, the T4's fp16 kernels use instructions of half the size. */
    if (backend->compute == DTYPE_F16 && card_of(backend)->has_bf16) return rate / 2;
    return rate / (a->head_size == 256 ? 1.7 : 1);
}

/* Every sequence is as long as the longest. A block owns some tokens of one side, and passes over
 * the other in tiles; under a window or a causal mask, only over those that it can see. */
static double attention_pairs(const struct attention *a, struct sequences owned,
                              struct sequences passed, bool is_masked) {
    enum { TILE = 64 };
    const int64_t block = attention_is_plain(a) ? 128 : 64, own = round_up(owned.longest, block);
    const struct window reach = attention_reach(a);
    int64_t seen = passed.longest;
    if (is_masked) seen = min_of(seen, block + reach.before + reach.after);
    seen = round_up(seen, TILE);
    if (is_masked && a->causal) seen = min_of(seen, (own + block) / 2);
    return (double)own * (double)seen * owned.count;
}

static double pairs_of_queries(const struct attention *a) {
    return attention_pairs(a, a->queries, a->keys, true) +
           attention_pairs(a, a->queries, a->side.keys, false);
}

static void launch_attention(struct backend *backend, const struct attention *a, double pairs,
                             int matmuls, double bytes) {
    if (pairs == 0) return;
    const double flops = 2.0 * matmuls * pairs * a->heads * a->head_size;
    timeline_run(backend->timeline, CALL_LAUNCH, TIME_ATTENTION,
                 attention_seconds + fmax(flops / attention_rate(backend, a),
                                          bytes / card_of(backend)->memory_rate));
}

static void price_attend(struct backend *backend, const struct attention *a) {
    const double q = bytes_of(a->q), k = bytes_of(a->k) + bytes_of(a->side.k);
    launch_attention(backend, a, pairs_of_queries(a), 2, 2 * q + 2 * k);
}

static void price_attend_backward(struct backend *backend, const struct attention_grads *grads,
                                  const struct attention *a) {
    const double q = bytes_of(a->q), k = bytes_of(a->k), side_k = bytes_of(a->side.k);
    launch_attention(backend, a, pairs_of_queries(a), 3, 4 * q + 2 * (k + side_k));
    launch_attention(backend, a, attention_pairs(a, a->keys, a->queries, true), 4, 2 * q + 4 * k);
    launch(backend, TIME_ATTENTION, bytes_of(grads->d_bias) * (1 + a->queries.count));
    launch_attention(backend, a, attention_pairs(a, a->side.keys, a->queries, false), 4,
                     2 * q + 4 * side_k);
    launch(backend, TIME_ATTENTION, bytes_of(grads->d_side_bias) * (1 + a->queries.count));
}

/* Every query has the longest keys. The kernel takes the time of its bytes, of its instructions, or
 * of one block's rounds of loads, whichever is longest. The instructions of a thread's round were
 * counted, and the rest is assumed. */
static void price_attend_cached(struct backend *backend, const struct cached_attention *a) {
    const double share = 0.9, round_seconds = 1e-6, absorbed_round_seconds = 0.6e-6;
    if (tensor_is_empty(a->q)) return;
    const struct cached_blocks b = cuda_cached_blocks(a, true);
    const double keys = cuda_cached_keys(a), element = (double)dtype_size(a->q.type);
    const double features = keys * b.groups * b.key_heads * a->head_size;
    double bytes = 2 * bytes_of(a->q) + 2 * bytes_of(a->new_k) + features * element, least;
    if (cuda_is_absorbed(a)) {
        least = ceil(keys / CUDA_ABSORBED_KEYS) * absorbed_round_seconds;
    } else {
        const double instructions = (b.members > 1 ? 1400 : 500) * features * b.chunks * b.spans /
                                    (CUDA_CACHED_KEYS * CUDA_CACHED_FEATURES);
        bytes += features * element;
        least = fmax(2 * instructions / card_of(backend)->fp32_rate,
                     ceil(keys * b.team_size / (b.threads * CUDA_CACHED_KEYS)) * round_seconds);
    }
    timeline_run(backend->timeline, CALL_LAUNCH, TIME_ATTENTION,
                 kernel_seconds + fmax(least, bytes / (share * card_of(backend)->memory_rate)));
}

static void price_spread_bias(struct backend *backend, tensor bias, tensor table,
                              const int32_t *buckets) {
    (void)buckets;
    launch(backend, TIME_OTHER, bytes_of(bias) + bytes_of(table));
}

static void price_spread_bias_backward(struct backend *backend, tensor d_table, tensor d_bias,
                                       const int32_t *buckets) {
    price_spread_bias(backend, d_bias, d_table, buckets);
}

/* ---- Rows ---- */

static void price_convert(struct backend *backend, tensor y, tensor x, struct mask mask) {
    (void)mask;
    launch(backend, TIME_OTHER, bytes_of(y) + bytes_of(x));
}

static void price_add(struct backend *backend, tensor y, tensor x, struct mask mask) {
    (void)mask;
    launch(backend, TIME_OTHER, 2 * bytes_of(y) + bytes_of(x));
}

static void price_cast(struct backend *backend, const struct cast *cast, tensor x,
                       bool transposed) {
    (void)transposed;
    launch(backend, TIME_OTHER, bytes_of(cast->values) + bytes_of(x));
}

static void price_embed(struct backend *backend, tensor y, tensor table, const int32_t *ids,
                        int32_t first_id) {
    (void)table, (void)ids, (void)first_id;
    launch(backend, TIME_OTHER, 2 * bytes_of(y));
}

static void price_embed_backward(struct backend *backend, tensor d_table, tensor d_y,
                                 const int32_t *ids, const int32_t *order, int32_t first_id) {
    (void)ids, (void)order, (void)first_id;
    const tensor touched = tensor_rows(d_table, 0, min_of(d_table.rows, d_y.rows));
    launch(backend, TIME_OTHER, bytes_of(d_y) + 2 * bytes_of(touched));
    launch(backend, TIME_OTHER, 2 * bytes_of(d_y) / CUDA_EMBED_CHUNK);
}

static void price_scale_tokens(struct backend *backend, tensor x, double factor, const int32_t *ids,
                               int32_t cleared_id) {
    (void)factor, (void)ids, (void)cleared_id;
    launch(backend, TIME_OTHER, 2 * bytes_of(x));
}

/* It reaches this share of a copy's rate, since it passes over each row twice. */
static void price_residual_norm(struct backend *backend, const struct residual_norm *norm) {
    const double share = norm->residual.cols < 2048 ? 0.86 : 0.70;
    const double bytes = bytes_of(norm->normed) + bytes_of(norm->residual) +
                         bytes_of(norm->previous) + bytes_of(norm->sublayer_out) +
                         bytes_of(norm->normed_cast.values);
    launch(backend, TIME_NORMS, bytes / share);
}

/* Rows that are too wide for one block need a pass beforehand. */
static void price_residual_norm_backward(struct backend *backend,
                                         const struct residual_norm_grads *grads,
                                         const struct residual_norm *norm) {
    const int64_t width = norm->residual.cols;
    const double read = bytes_of(grads->d_normed) + bytes_of(norm->residual);
    const double written = bytes_of(grads->d_sublayer_out) + 2 * bytes_of(grads->d_residual) +
                           bytes_of(grads->d_sublayer_out_cast.values);
    if (width > (width % 8 ? 1 : 8) * CUDA_NORM_THREADS) launch(backend, TIME_NORMS, read);
    launch(backend, TIME_NORMS, (read + written) / 0.93);
    launch(backend, TIME_NORMS,
           bytes_of(grads->d_scale) * (double)(2 + min_of(norm->residual.rows, CUDA_NORM_BLOCKS)));
}

static void price_rms_norm(struct backend *backend, const struct rms_norm *norm) {
    launch(backend, TIME_NORMS, 2 * bytes_of(norm->x) + bytes_of(norm->input));
}

static void price_rms_norm_backward(struct backend *backend, tensor d_x, tensor d_scale,
                                    const struct rms_norm *norm) {
    const double read = bytes_of(d_x) + bytes_of(norm->input);
    const double parts = (double)(min_of(d_x.rows, CUDA_NORM_BLOCKS) * d_x.cols) * sizeof(float);
    if (d_scale.rows) {
        launch(backend, TIME_NORMS, read + parts);
        launch(backend, TIME_NORMS, parts + 2 * bytes_of(d_scale));
    }
    launch(backend, TIME_NORMS, read + bytes_of(d_x));
}

static void price_rotate(struct backend *backend, const struct rotation *rotation) {
    launch(backend, TIME_OTHER, 2 * bytes_of(rotation->x));
}

static void price_activate(struct backend *backend, const struct hidden_layer *layer) {
    launch(backend, TIME_ACTIVATIONS,
           bytes_of(layer->hidden) + bytes_of(layer->input) + bytes_of(layer->cast.values));
}

static void price_activate_backward(struct backend *backend, tensor d_input, tensor d_hidden,
                                    const struct hidden_layer *layer) {
    launch(backend, TIME_ACTIVATIONS,
           bytes_of(d_input) + bytes_of(d_hidden) + bytes_of(layer->input) +
               bytes_of(layer->cast.values));
}

static void price_scatter_rows(struct backend *backend, tensor cache, tensor x,
                               const int32_t *rows) {
    (void)cache, (void)rows;
    launch(backend, TIME_OTHER, 2 * bytes_of(x));
}

/* ---- MoE layers ---- */

static void price_jitter(struct backend *backend, tensor y, tensor x, struct mask mask,
                         double amplitude) {
    (void)amplitude;
    price_convert(backend, y, x, mask);
}

static void price_route(struct backend *backend, const struct routing *routing) {
    launch(backend, TIME_OTHER, 2 * bytes_of(routing->probabilities));
}

static void price_route_backward(struct backend *backend, const struct routing_grads *grads,
                                 const struct routing *routing) {
    launch(backend, TIME_OTHER, bytes_of(grads->d_logits) + bytes_of(routing->probabilities));
}

static void price_combine(struct backend *backend, tensor y, tensor x,
                          const struct routing *routing) {
    (void)routing;
    launch(backend, TIME_OTHER, bytes_of(y) + bytes_of(x));
}

static void price_combine_backward(struct backend *backend, tensor d_x, tensor d_gates, tensor d_y,
                                   tensor x, const struct routing *routing) {
    (void)d_gates, (void)routing;
    launch(backend, TIME_OTHER, bytes_of(d_x) + bytes_of(d_y) + bytes_of(x));
}

/* ---- Embedders ---- */

static void price_pool(struct backend *backend, tensor y, const struct pooled_sequences *p) {
    launch(backend, TIME_OTHER, bytes_of(y) + bytes_of(p->x));
}

static void price_pool_backward(struct backend *backend, tensor d_x, tensor d_y,
                                const struct pooled_sequences *p) {
    (void)p;
    launch(backend, TIME_OTHER, 2 * bytes_of(d_x) + bytes_of(d_y));
}

static void price_map_vectors(struct backend *backend, tensor y, const struct vector_map *map) {
    launch(backend, TIME_OTHER, bytes_of(y) + bytes_of(map->x));
}

static void price_map_vectors_backward(struct backend *backend, tensor d, tensor d_bias,
                                       const struct vector_map *map) {
    launch(backend, TIME_OTHER, 2 * bytes_of(d) + bytes_of(map->x));
    if (d_bias.rows) launch(backend, TIME_OTHER, bytes_of(d));
}

/* ---- Logits ---- */

static void price_cap_logits(struct backend *backend, tensor logits, double cap) {
    (void)cap;
    launch(backend, TIME_LOSS, 2 * bytes_of(logits));
}

static void price_summarize_logits(struct backend *backend, tensor summary, tensor logits,
                                   const int32_t *labels, int32_t first_id) {
    (void)labels, (void)first_id;
    launch(backend, TIME_LOSS, bytes_of(summary) + bytes_of(logits));
}

static void price_token_loss(struct backend *backend, const struct token_loss *loss) {
    const double gradient =
        loss->d_logits.rows ? bytes_of(loss->d_logits) + bytes_of(loss->logits) : 0;
    launch(backend, TIME_LOSS, bytes_of(loss->summaries) + gradient);
}

static void price_sum_columns(struct backend *backend, tensor totals, tensor x) {
    launch(backend, TIME_LOSS, bytes_of(totals) + bytes_of(x));
}

static void price_take_logits(struct backend *backend, tensor taken, tensor logits,
                              const int32_t *rows, const int32_t *ids, int32_t first_id) {
    (void)logits, (void)rows, (void)ids, (void)first_id;
    launch(backend, TIME_OTHER, 3 * bytes_of(taken));
}

static void price_top_logits(struct backend *backend, const struct top_k *k) {
    launch(backend, TIME_OTHER,
           bytes_of(k->best) + bytes_of(k->ids) + bytes_of(k->summary) + bytes_of(k->logits));
}

/* ---- Optimizers. A launch takes as many tensors as its parameters have room for. ---- */

enum { FEW_BYTES = 1 }; /* For a kernel that moves a few numbers for each tensor. */

static void price_sum_squares(struct backend *backend, tensor squares, const tensor *tensors,
                              int count) {
    (void)squares;
    for (int first = 0; first < count; first += CUDA_SQUARES_BATCH) {
        double bytes = 0;
        for (int i = first; i < min_of(count, first + CUDA_SQUARES_BATCH); i++)
            bytes += bytes_of(tensors[i]);
        launch(backend, TIME_OPTIMIZER, bytes);
        launch(backend, TIME_OPTIMIZER, FEW_BYTES);
    }
}

/* The bytes of one launch's tensors. A master has as many as its gradient. */
struct update_bytes {
    double grads, factored_grads, values, moments;
};

static struct update_bytes bytes_of_updates(const struct update *updates, int64_t count) {
    struct update_bytes bytes = {0};
    for (const struct update *u = updates; u < updates + count; u++) {
        bytes.grads += bytes_of(u->grad);
        bytes.factored_grads += tensor_is_empty(u->row) ? 0 : bytes_of(u->grad);
        bytes.values += bytes_of(u->value);
        bytes.moments += bytes_of(u->m) + bytes_of(u->v);
    }
    return bytes;
}

static void price_adamw(struct backend *backend, const struct update *updates, int count,
                        const struct update_rule *rule) {
    (void)rule;
    for (int i = 0; i < count; i += CUDA_ADAMW_BATCH) {
        const struct update_bytes b =
            bytes_of_updates(updates + i, min_of(count - i, CUDA_ADAMW_BATCH));
        launch(backend, TIME_OPTIMIZER, 3 * b.grads + 2 * b.moments + b.values);
    }
}

static struct update_bytes adafactor_batch(const struct update *updates, int first, int count) {
    return bytes_of_updates(updates + first, min_of(count - first, CUDA_ADAFACTOR_BATCH));
}

/* The scratch memory is taken to hold a launch's partial sums, so that one round is enough. */
static void price_adafactor_sums(struct backend *backend, tensor squares,
                                 const struct update *updates, int count) {
    (void)squares;
    for (int i = 0; i < count; i += CUDA_SQUARES_BATCH) {
        const struct update_bytes b =
            bytes_of_updates(updates + i, min_of(count - i, CUDA_SQUARES_BATCH));
        const double partial =
            b.factored_grads / CUDA_SUMS_TILE_ROWS + b.factored_grads / CUDA_SUMS_TILE_COLS;
        launch(backend, TIME_OPTIMIZER, b.factored_grads + partial);
        launch(backend, TIME_OPTIMIZER, partial);
        launch(backend, TIME_OPTIMIZER, b.grads - b.factored_grads + FEW_BYTES);
    }
}

static void price_adafactor_moments(struct backend *backend, tensor squares,
                                    const struct update *updates, int count,
                                    const struct update_rule *rule) {
    (void)squares, (void)rule;
    for (int i = 0; i < count; i += CUDA_ADAFACTOR_BATCH) {
        const struct update_bytes b = adafactor_batch(updates, i, count);
        launch(backend, TIME_OPTIMIZER, b.grads + 2 * b.moments);
        for (int small = 0; small < 3; small++) launch(backend, TIME_OPTIMIZER, FEW_BYTES);
    }
}

static void price_adafactor_step(struct backend *backend, const struct update *updates, int count,
                                 const struct update_rule *rule, tensor squares) {
    (void)rule, (void)squares;
    for (int i = 0; i < count; i += CUDA_ADAFACTOR_BATCH) {
        const struct update_bytes b = adafactor_batch(updates, i, count);
        launch(backend, TIME_OPTIMIZER, FEW_BYTES);
        launch(backend, TIME_OPTIMIZER, 3 * b.grads + b.moments + b.values);
        launch(backend, TIME_OPTIMIZER, FEW_BYTES);
    }
}

#define ENTRY(name) .name = price_##name,
void backend_price_ops(struct backend *counting, struct timeline *timeline) {
    static const struct backend_ops ops = {.scratch_bytes = cuda_scratch_bytes,
                                           .upload = copy,
                                           .download = copy,
                                           .finish = finish,
                                           FOR_EACH_OP(ENTRY)};
    counting->ops = &ops;
    counting->timeline = timeline;
}
