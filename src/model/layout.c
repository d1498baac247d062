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

static int64_t tokens_of(const struct model *model, enum stack which) {
    return which == STACK_ENCODER ? model->plan.tokens.source : model->plan.tokens.target;
}

static int64_t most_tokens(const struct model *model) {
    return max_of(model->plan.tokens.source, model->plan.tokens.target);
}

/* The most rows of any activation. */
static int64_t most_slots(const struct model *model) {
    return experts_slot_room(model, most_tokens(model));
}

static tensor take_stream(const struct model *model, struct arena *arena, enum dtype type,
                          int64_t tokens) {
    return arena_tensor(arena, type, tokens, model->params->architecture.d_model);
}

static void lay_out_normed(const struct model *model, struct norm *norm, struct arena *arena,
                           int64_t tokens) {
    norm->inverse_rms = arena_tensor(arena, model->backend->accum, tokens, 1);
    norm->normed = take_stream(model, arena, model->backend->compute, tokens);
}

/* What the backward pass reads, and can recompute. */
static void lay_out_interior(const struct model *model, struct sublayer *sublayer,
                             struct arena *arena, int64_t tokens) {
    const struct params *params = model->params;
    const enum dtype compute = model->backend->compute;
    const struct widths widths = widths_of(params, sublayer->kind);
    const int64_t rows = sublayer->sparse ? experts_slot_room(model, tokens) : tokens;
    /* ReLU's output tells its backward pass all that its input would. */
    const bool is_in_place = sublayer->kind == FEED_FORWARD && !params->architecture.gated &&
                             params->architecture.activation == ACTIVATION_RELU;
    lay_out_normed(model, &sublayer->norm, arena, tokens);
    sublayer->projected = arena_tensor(arena, compute, rows, widths.projected);
    sublayer->mixed =
        is_in_place ? sublayer->projected : arena_tensor(arena, compute, rows, widths.mixed);
    if (sublayer->kind != FEED_FORWARD)
        sublayer->lse = arena_tensor(arena, model->backend->accum, params->heads.count, tokens);
    if (sublayer->kind == CROSS_ATTENTION)
        sublayer->memory_projected =
            arena_tensor(arena, compute, model->plan.tokens.source, 2 * widths.mixed);
    if (sublayer->sparse) {
        sublayer->sparse->inputs = take_stream(model, arena, compute, rows);
        sublayer->sparse->outputs = take_stream(model, arena, model->wide_branch.type, rows);
    }
}

/* The backward pass reads this too, but recomputing it would mean waiting for the device. */
static void lay_out_routing(const struct model *model, struct sparse *sparse, struct arena *arena,
                            int64_t tokens) {
    const enum dtype accum = model->backend->accum;
    sparse->probabilities = arena_tensor(arena, accum, tokens, model->params->architecture.experts);
    sparse->lse = arena_tensor(arena, accum, tokens, 1);
    sparse->choices = arena_tensor(arena, DTYPE_I32, tokens, 1);
    sparse->lists = arena_tensor(arena, DTYPE_I32, 1, experts_list_room(model, tokens));
}

/* What no backward pass needs to find again starts at one place for all sublayers. */
static void lay_out_shared(const struct model *model, struct layer_stack *stack, struct arena start,
                           struct arena *work) {
    const int64_t tokens = tokens_of(model, stack->which);
    for (int i = 0; i < stack->count; i++) {
        struct sublayer *sublayer = &stack->sublayers[i];
        struct arena own = start;
        if (i < stack->lowest || model->plan.recomputes)
            lay_out_interior(model, sublayer, &own, tokens);
        if (i < stack->lowest && sublayer->sparse)
            lay_out_routing(model, sublayer->sparse, &own, tokens);
        sublayer->norm.residual = model->d_residual;
        if (own.used > work->used) work->used = own.used;
    }
    stack->final_norm.residual = model->d_residual;
}

static void lay_out_kept(const struct model *model, struct layer_stack *stack, struct arena *work) {
    const int64_t tokens = tokens_of(model, stack->which);
    const enum dtype accum = model->backend->accum;
    for (int i = stack->lowest; i < stack->count; i++) {
        struct sublayer *sublayer = &stack->sublayers[i];
        sublayer->norm.residual = take_stream(model, work, accum, tokens);
        if (!model->plan.recomputes) lay_out_interior(model, sublayer, work, tokens);
        if (sublayer->sparse) lay_out_routing(model, sublayer->sparse, work, tokens);
    }
    if (stack_has_backward(stack))
        stack->final_norm.residual = take_stream(model, work, accum, tokens);
    lay_out_normed(model, &stack->final_norm, work, tokens);
}

static void lay_out_small_parts(const struct model *model, struct layer_stack *stack,
                                struct arenas *arenas) {
    const struct params *params = model->params;
    const enum dtype accum = model->backend->accum;
    const int64_t distances = 2 * (int64_t)params->architecture.max_distance + 1;
    stack->bias_buckets = (struct mirrored){arena_tensor(&arenas->kept, DTYPE_I32, 1, distances),
                                            arena_tensor(&arenas->pinned, DTYPE_I32, 1, distances)};
    stack->overflows = (struct mirrored){arena_tensor(&arenas->work, accum, 1, stack->count),
                                         arena_tensor(&arenas->pinned, accum, 1, stack->count)};
    stack->bias = arena_tensor(&arenas->work, accum, params->heads.count, distances);
    if (model->plan.trains)
        stack->d_bias = arena_tensor(&arenas->work, accum, params->heads.count, distances);
}

static int64_t padded_vocab(const struct params *params) {
    return round_up(params->vocab.count, PARAMS_WIDTH_MULTIPLE);
}

static void lay_out_head(struct model *model, struct arena *work) {
    const struct backend *backend = model->backend;
    const int64_t tokens = model->plan.tokens.target, chunk = min_of(backend->loss_tokens, tokens);
    const int64_t ranks = model->params->placement.tp_size, vocab = padded_vocab(model->params);
    model->logits = model->d_logits = arena_tensor(work, backend->accum, chunk, vocab);
    if (model->plan.trains && backend->compute != backend->accum)
        model->d_logits = arena_tensor(work, backend->compute, chunk, vocab);
    model->summaries = arena_tensor(work, backend->accum, ranks * chunk, SUMMARY_COUNT);
    model->losses = arena_tensor(work, backend->accum, tokens, LOSS_COUNT);
}

static void lay_out_backward(struct model *model, struct arenas *arenas) {
    const struct params *params = model->params;
    const struct backend *backend = model->backend;
    struct arena *work = &arenas->work;
    const struct widths self = widths_of(params, SELF_ATTENTION);
    const struct widths ffn = widths_of(params, FEED_FORWARD);
    const int64_t source = model->plan.tokens.source, rows = most_slots(model);
    const int64_t ffn_apart = params->architecture.gated ? ffn.projected : 0;
    const int64_t mixed = max_of(self.mixed, ffn.mixed), width = params->architecture.d_model;
    model->d_memory = take_stream(model, work, backend->accum, source);
    model->d_mixed = arena_tensor(work, backend->compute, rows, mixed);
    model->d_projected =
        arena_tensor(work, backend->compute, rows, max_of(self.projected, ffn_apart));
    model->d_memory_projected = arena_tensor(work, backend->compute, source, 2 * self.mixed);
    model->d_frozen_scale = take_stream(model, &arenas->kept, backend->accum, 1);
    if (params->adapter_rank && params->adapter_dropout > 0)
        model->dropped = arena_tensor(work, backend->accum, rows, max_of(width, mixed));
}

static void lay_out_routers(struct model *model, struct arenas *arenas) {
    const struct backend *backend = model->backend;
    const int64_t tokens = most_tokens(model), slots = most_slots(model);
    struct arena *work = &arenas->work;
    model->host_choices = arena_tensor(&arenas->pinned, DTYPE_I32, tokens, 1);
    model->host_lists =
        arena_tensor(&arenas->pinned, DTYPE_I32, 1, experts_list_room(model, tokens));
    if (!model->plan.trains) return;
    model->by_slot = take_stream(model, work, backend->compute, slots);
    model->d_gates = arena_tensor(work, backend->accum, slots, 1);
    model->d_routes =
        arena_tensor(work, backend->compute, tokens, model->params->architecture.experts);
    model->router_losses = arena_tensor(work, backend->accum, tokens, 1);
}

void model_lay_out(struct model *model, struct arenas *arenas) {
    const struct backend *backend = model->backend;
    struct arena *work = &arenas->work;
    const int64_t tokens = most_tokens(model);
    model->sublayer_out = model->wide_branch = take_stream(model, work, backend->compute, tokens);
    if (backend->compute == DTYPE_F16)
        model->wide_branch = take_stream(model, work, backend->accum, tokens);
    model->d_residual = take_stream(model, work, backend->accum, tokens);
    model->narrowed =
        arena_tensor(work, backend->compute, most_slots(model), model->params->adapter_rank);

    const struct arena shared = *work;
    for (int i = 0; i < STACK_COUNT; i++) lay_out_shared(model, &model->stacks[i], shared, work);
    for (int i = 0; i < STACK_COUNT; i++) {
        lay_out_kept(model, &model->stacks[i], work);
        lay_out_small_parts(model, &model->stacks[i], arenas);
    }
    lay_out_head(model, work);
    if (model->plan.trains) lay_out_backward(model, arenas);
    if (model->params->architecture.experts) lay_out_routers(model, arenas);
}

void model_add_workload(const struct model *model, struct workload *workload) {
    const struct params *params = model->params;
    const struct architecture *a = &params->architecture;
    const int64_t projected = max_of(widths_of(params, SELF_ATTENTION).projected,
                                     widths_of(params, FEED_FORWARD).projected);
    const int64_t narrow = max_of(max_of(a->buckets, a->experts), params->adapter_rank);
    workload->tokens = max_of(workload->tokens, most_slots(model));
    workload->heads = params->heads.count;
    workload->head_size = a->d_kv;
    workload->max_distance = a->max_distance;
    workload->width = max_of(max_of(a->d_model, narrow), projected);
    workload->vocab = padded_vocab(params);
}
