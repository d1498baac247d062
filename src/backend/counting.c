#include "backend/counting.h"

#include "backend/attention.h"
#include "backend/reference/reference.h"

static void raise_to(int64_t *most, int64_t value) { *most = max_of(*most, value); }

static void multiply(struct backend *backend, const struct matmul *m) {
    struct op_counts *counts = backend->counts;
    counts->flops +=
        2 * (double)tensor_count(m->c) * (double)(m->transpose_a ? m->a.rows : m->a.cols);
    if (dtype_is_panels(m->b.type)) raise_to(&counts->workload.packed_inner, m->b.cols);
    int64_t *widest = counts->widest_matmuls;
    const int64_t width = round_up(m->c.cols, 8); /* The head is padded, but not its adapter. */
    if (!m->transpose_b || width == widest[0]) return;
    raise_to(&widest[1], min_of(widest[0], width));
    raise_to(&widest[0], width);
}

static void count_activations(struct backend *backend, int64_t rows, int64_t width) {
    raise_to(&backend->counts->workload.tokens, rows);
    raise_to(&backend->counts->workload.width, width);
}

static void residual_norm(struct backend *backend, const struct residual_norm *norm) {
    count_activations(backend, norm->normed.rows, norm->normed.cols);
}

static void rms_norm(struct backend *backend, const struct rms_norm *norm) {
    count_activations(backend, norm->x.rows, norm->x.cols);
}

static void activate(struct backend *backend, const struct hidden_layer *layer) {
    count_activations(backend, layer->input.rows, layer->input.cols);
}

static void map_vectors(struct backend *backend, tensor y, const struct vector_map *map) {
    (void)map;
    count_activations(backend, y.rows, y.cols);
}

static void pool(struct backend *backend, tensor y, const struct pooled_sequences *sequences) {
    (void)sequences;
    count_activations(backend, y.rows, y.stride);
}

static void spread_bias(struct backend *backend, tensor bias, tensor table,
                        const int32_t *buckets) {
    (void)buckets;
    backend->counts->workload.max_distance = bias.cols / 2;
    count_activations(backend, 0, table.rows);
}

/* A dry run has one example. Each query counts as meeting a whole window, or else every key. */
static double attention_products(const struct attention *a) {
    const struct window reach = attention_reach(a);
    const int64_t window = (int64_t)reach.before + 1 + reach.after;
    return (double)tensor_count(a->q) * (double)(min_of(a->k.rows, window) + a->side.k.rows);
}

static void attend(struct backend *backend, const struct attention *a) {
    struct workload *workload = &backend->counts->workload;
    backend->counts->flops += 4 * attention_products(a);
    raise_to(&workload->heads, a->heads);
    raise_to(&workload->head_size, a->head_size);
    workload->has_side_keys |= a->side.k.cols > 0; /* A dry run has no sequences. */
    count_activations(backend, a->q.rows, a->q.stride);
}

/* The scores that it recomputes are no useful work. */
static void attend_backward(struct backend *backend, const struct attention_grads *grads,
                            const struct attention *a) {
    (void)grads;
    backend->counts->flops += 8 * attention_products(a);
}

static void attend_cached(struct backend *backend, const struct cached_attention *a) {
    raise_to(&backend->counts->workload.cached_head_size, a->head_size);
}

static void summarize_logits(struct backend *backend, tensor summary, tensor logits,
                             const int32_t *labels, int32_t first_id) {
    (void)summary, (void)labels, (void)first_id;
    raise_to(&backend->counts->workload.vocab, logits.stride);
}

static void top_logits(struct backend *backend, const struct top_k *k) {
    raise_to(&backend->counts->workload.vocab, k->logits.stride);
}

static size_t scratch_bytes(const struct backend *backend, const struct workload *workload) {
    return backend->counts->real->ops->scratch_bytes(backend->counts->real, workload);
}

static status finish(struct backend *backend) {
    (void)backend;
    return OK;
}

struct backend backend_counting(const struct backend *real, struct op_counts *counts) {
    static const struct backend_ops ops = {
        .scratch_bytes = scratch_bytes,
        .finish = finish,
        .replay = reference_replay,
        .multiply = multiply,
        .residual_norm = residual_norm,
        .rms_norm = rms_norm,
        .activate = activate,
        .pool = pool,
        .map_vectors = map_vectors,
        .spread_bias = spread_bias,
        .attend = attend,
        .attend_backward = attend_backward,
        .attend_cached = attend_cached,
        .summarize_logits = summarize_logits,
        .top_logits = top_logits,
    };
    *counts = (struct op_counts){.real = real};
    return (struct backend){.request = real->request,
                            .compute = real->compute,
                            .accum = real->accum,
                            .packed = real->packed,
                            .ops = &ops,
                            .token_multiple = real->token_multiple,
                            .loss_tokens = real->loss_tokens,
                            .counts = counts};
}

/* The widest matmul is usually the head's, which `vocab` covers. */
struct workload op_counts_workload(const struct op_counts *counts) {
    struct workload workload = counts->workload;
    raise_to(&workload.width, counts->widest_matmuls[counts->widest_matmuls[0] == workload.vocab]);
    return workload;
}
