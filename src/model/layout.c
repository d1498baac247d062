/* layout.c: where a model's activations lie. */
#include "model/layers.h"

struct widths {
    int64_t projected, mixed;
};

static int64_t attention_width(const struct params *params) {
    return params->heads.count * params->architecture.d_kv;
}

static struct widths widths_of(const struct params *params, enum sublayer_kind kind) {
    const int64_t inner = attention_width(params), ffn = params->ffn.count;
    switch (kind) {
    case SELF_ATTENTION: return (struct widths){3 * inner, inner};
    case CROSS_ATTENTION: return (struct widths){inner, inner};
    default: return (struct widths){params->architecture.gated ? 2 * ffn : ffn, ffn};
    }
}

static void lay_out_norm(const struct model *model, struct norm *norm, struct arena *arena,
                         int64_t tokens) {
    const int64_t width = model->params->architecture.d_model;
    norm->stream = arena_tensor(arena, model->backend->wide, tokens, width);
    norm->inverse_rms = arena_tensor(arena, model->backend->wide, tokens, 1);
    norm->normed = arena_tensor(arena, model->backend->compute, tokens, width);
}

static void lay_out_sublayer(const struct model *model, struct sublayer *sublayer,
                             struct arena *arena, int64_t tokens) {
    const struct params *params = model->params;
    const enum dtype compute = model->backend->compute;
    const struct widths widths = widths_of(params, sublayer->kind);
    /* ReLU's output tells its backward pass all that its input would. */
    const bool is_in_place = sublayer->kind == FEED_FORWARD && !params->architecture.gated &&
                             params->architecture.activation == ACTIVATION_RELU;
    lay_out_norm(model, &sublayer->norm, arena, tokens);
    sublayer->projected = arena_tensor(arena, compute, tokens, widths.projected);
    sublayer->mixed =
        is_in_place ? sublayer->projected : arena_tensor(arena, compute, tokens, widths.mixed);
    if (sublayer->kind != FEED_FORWARD)
        sublayer->log_sums = arena_tensor(arena, model->backend->wide, params->heads.count, tokens);
    if (sublayer->kind == CROSS_ATTENTION)
        sublayer->memory_projected =
            arena_tensor(arena, compute, model->tokens.source, 2 * widths.mixed);
}

/* Without a backward pass, every sublayer starts at one place, and so they share one stream. */
static void lay_out_stack(const struct model *model, struct layer_stack *stack,
                          struct arenas *arenas, int64_t tokens) {
    struct arena *work = &arenas->work;
    const size_t start = work->used;
    size_t end = start;
    for (int i = 0; i < stack->count; i++) {
        lay_out_sublayer(model, &stack->sublayers[i], work, tokens);
        if (work->used > end) end = work->used;
        if (!model->trains) work->used = start;
    }
    lay_out_norm(model, &stack->final_norm, work, tokens);
    if (work->used < end) work->used = end;

    const struct params *params = model->params;
    const int64_t distances = 2 * (int64_t)params->architecture.max_distance + 1;
    stack->host_buckets = arena_tensor(&arenas->pinned, DTYPE_I32, 1, distances);
    stack->buckets = arena_tensor(&arenas->kept, DTYPE_I32, 1, distances);
    stack->bias = arena_tensor(work, model->backend->wide, params->heads.count, distances);
    if (model->trains)
        stack->d_bias = arena_tensor(work, model->backend->wide, params->heads.count, distances);
}

static int64_t padded_vocab(const struct params *params) {
    return round_up(params->vocab.count, PARAMS_WIDTH_MULTIPLE);
}

static void lay_out_head(struct model *model, struct arena *work) {
    const struct backend *backend = model->backend;
    const int64_t chunk = min_of(backend->loss_tokens, model->tokens.target);
    const int64_t ranks = grid_size(model->grid, GRID_MODEL), vocab = padded_vocab(model->params);
    model->logits = model->d_logits = arena_tensor(work, backend->wide, chunk, vocab);
    if (model->trains && backend->compute != backend->wide)
        model->d_logits = arena_tensor(work, backend->compute, chunk, vocab);
    model->summaries = arena_tensor(work, backend->wide, ranks * chunk, SUMMARY_COUNT);
    model->losses = arena_tensor(work, backend->wide, model->tokens.target, LOSS_COUNT);
}

static void lay_out_backward(struct model *model, struct arena *work, int64_t tokens) {
    const struct params *params = model->params;
    const struct backend *backend = model->backend;
    const struct widths self = widths_of(params, SELF_ATTENTION);
    const struct widths ffn = widths_of(params, FEED_FORWARD);
    const int64_t width = params->architecture.d_model, source = model->tokens.source;
    const int64_t ffn_apart = params->architecture.gated ? ffn.projected : 0;
    model->d_stream = arena_tensor(work, backend->wide, tokens, width);
    model->d_memory = arena_tensor(work, backend->wide, source, width);
    model->d_mixed = arena_tensor(work, backend->compute, tokens, max_of(self.mixed, ffn.mixed));
    model->d_projected =
        arena_tensor(work, backend->compute, tokens, max_of(self.projected, ffn_apart));
    model->d_memory_projected = arena_tensor(work, backend->compute, source, 2 * self.mixed);
}

void model_lay_out(struct model *model, struct arenas *arenas) {
    const int64_t tokens = max_of(model->tokens.source, model->tokens.target);
    model->branch = arena_tensor(&arenas->work, model->backend->compute, tokens,
                                 model->params->architecture.d_model);
    lay_out_stack(model, &model->stacks[STACK_ENCODER], arenas, model->tokens.source);
    lay_out_stack(model, &model->stacks[STACK_DECODER], arenas, model->tokens.target);
    lay_out_head(model, &arenas->work);
    if (model->trains) lay_out_backward(model, &arenas->work, tokens);
}

void model_add_workload(const struct model *model, struct workload *workload) {
    const struct params *params = model->params;
    const struct architecture *a = &params->architecture;
    const int64_t projected = max_of(widths_of(params, SELF_ATTENTION).projected,
                                     widths_of(params, FEED_FORWARD).projected);
    workload->tokens = max_of(workload->tokens, max_of(model->tokens.source, model->tokens.target));
    workload->heads = params->heads.count;
    workload->head_size = a->d_kv;
    workload->reach = a->max_distance;
    workload->width = max_of(max_of(a->d_model, a->buckets), projected);
    workload->vocab = padded_vocab(params);
    workload->tensors = params->count;
}
