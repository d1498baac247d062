#include "model/layers.h"

#include "base/memory.h"

#include <stdlib.h>

static const struct {
    enum role norm, in, out;
} roles[] = {
    [SELF_ATTENTION] = {ROLE_SELF_NORM, ROLE_SELF_QKV, ROLE_SELF_OUT},
    [CROSS_ATTENTION] = {ROLE_CROSS_NORM, ROLE_CROSS_Q, ROLE_CROSS_OUT},
    [FEED_FORWARD] = {ROLE_FFN_NORM, ROLE_FFN_IN, ROLE_FFN_OUT},
};

static void add_paths(struct sublayer *sublayer, int count) {
    sublayer->paths = memory_new((size_t)count, sizeof *sublayer->paths);
    sublayer->path_count = count;
    for (struct weight *w = sublayer->bucket->weights; w < bucket_end(sublayer->bucket); w++) {
        struct path *path = &sublayer->paths[w->expert];
        if (w->role == roles[sublayer->kind].in && !path->in) path->in = w;
        if (w->role == roles[sublayer->kind].out) path->out = w;
    }
}

static void add_sublayer(struct layer_stack *stack, const struct params *params,
                         enum sublayer_kind kind, int layer) {
    const enum stack which = stack->which;
    struct weight *scale = params_weight(params, roles[kind].norm, which, layer);
    struct sublayer *sublayer = &stack->sublayers[stack->count++];
    *sublayer = (struct sublayer){.kind = kind, .bucket = scale->bucket, .norm.scale = scale};
    if (kind == SELF_ATTENTION)
        sublayer->bias_table = params_weight(params, ROLE_BIAS, which, layer);
    if (kind == CROSS_ATTENTION)
        sublayer->memory_in = params_weight(params, ROLE_CROSS_KV, which, layer);
    if (kind == FEED_FORWARD && architecture_is_sparse(&params->architecture, which, layer)) {
        sublayer->sparse = memory_new(1, sizeof *sublayer->sparse);
        sublayer->sparse->router = params_weight(params, ROLE_ROUTER, which, layer);
    }
    add_paths(sublayer, sublayer->sparse ? params->architecture.experts : 1);
}

static int lowest_in_backward(const struct model *model, const struct layer_stack *stack) {
    if (!model->plan.trains) return stack->count + 1;
    if (model->embedding->trains) return 0;
    for (int i = 0; i < stack->count; i++) {
        const struct sublayer *sublayer = &stack->sublayers[i];
        if (sublayer->bucket->trains || (sublayer->kind == CROSS_ATTENTION &&
                                         stack_has_backward(&model->stacks[STACK_ENCODER])))
            return i;
    }
    return stack->count + !stack->final_norm.scale->trains;
}

static void plan_backward(const struct model *model, struct layer_stack *stack) {
    stack->lowest = lowest_in_backward(model, stack);
    for (int i = stack->lowest; i < stack->count; i++) {
        struct sublayer *sublayer = &stack->sublayers[i];
        /* A router's gradient and losses are made on the way to the normed stream's. */
        sublayer->needs_normed_grad = i > stack->lowest || model->embedding->trains ||
                                      sublayer->norm.scale->trains || sublayer->sparse;
    }
}

static void build_stack(struct model *model, enum stack which) {
    const struct params *params = model->params;
    const int layers = architecture_layers(&params->architecture, which);
    struct layer_stack *stack = &model->stacks[which];
    *stack = (struct layer_stack){
        .which = which,
        .sublayers = memory_new(COUNT_OF(roles) * (size_t)layers, sizeof *stack->sublayers),
        .final_norm.scale = params_weight(params, ROLE_FINAL_NORM, which, 0),
    };
    for (int layer = 0; layer < layers; layer++) {
        add_sublayer(stack, params, SELF_ATTENTION, layer);
        if (which == STACK_DECODER) add_sublayer(stack, params, CROSS_ATTENTION, layer);
        add_sublayer(stack, params, FEED_FORWARD, layer);
    }
    plan_backward(model, stack);
}

struct model *model_create(struct params *params, struct grid *grid, struct backend *backend,
                           struct model_plan plan) {
    struct model *model = memory_new(1, sizeof *model);
    plan.tokens = (struct lengths){(int32_t)round_up(plan.tokens.source, backend->token_multiple),
                                   (int32_t)round_up(plan.tokens.target, backend->token_multiple)};
    *model = (struct model){.params = params, .grid = grid, .backend = backend, .plan = plan};
    model->embedding = params_weight(params, ROLE_EMBEDDING, STACK_ENCODER, 0);
    model->head = params_weight(params, ROLE_HEAD, STACK_DECODER, 0);
    build_stack(model, STACK_ENCODER);
    build_stack(model, STACK_DECODER);
    return model;
}

void model_destroy(struct model *model) {
    if (!model) return;
    for (struct layer_stack *s = model->stacks; s < model->stacks + STACK_COUNT; s++) {
        for (int i = 0; i < s->count; i++) {
            free(s->sublayers[i].paths);
            free(s->sublayers[i].sparse);
        }
        free(s->sublayers);
    }
    free(model);
}

void model_prepare(struct model *model) {
    for (int i = 0; i < STACK_COUNT; i++) bias_prepare(model, &model->stacks[i]);
}

static struct pass pass_through(struct model *model, enum stack which,
                                const struct micro_batch *micro) {
    return (struct pass){
        .model = model,
        .stack = &model->stacks[which],
        .side = which == STACK_ENCODER ? &micro->source : &micro->target,
        .rows = micro->row_count,
        .source = &micro->source,
    };
}

tensor model_evaluate(struct model *model, const struct micro_batch *micro) {
    const struct pass encoder = pass_through(model, STACK_ENCODER, micro);
    const struct pass decoder = pass_through(model, STACK_DECODER, micro);
    stack_forward(&encoder);
    head_loss(&decoder, stack_forward(&decoder), micro->labels);
    return in_use(&decoder, model->losses);
}

static int64_t dropped_tokens(const struct model *model) {
    int64_t dropped = 0;
    for (const struct layer_stack *s = model->stacks; s < model->stacks + STACK_COUNT; s++)
        for (int i = 0; i < s->count; i++)
            if (s->sublayers[i].sparse) dropped += s->sublayers[i].sparse->dropped;
    return dropped;
}

int64_t model_train(struct model *model, const struct micro_batch *micro,
                    const struct training_rule *rule) {
    REQUIRE(model->plan.trains);
    const struct pass encoder = pass_through(model, STACK_ENCODER, micro);
    const struct pass decoder = pass_through(model, STACK_DECODER, micro);
    model->rule = rule;
    const tensor losses = model_evaluate(model, micro);
    OP(model->backend, sum_columns, tensor_cols(rule->totals, 0, LOSS_COUNT), losses);

    if (stack_has_backward(decoder.stack))
        stack_backward(&decoder, in_use(&decoder, model->sublayer_out));
    if (stack_has_backward(encoder.stack)) {
        const tensor d_memory = in_use(&encoder, model->d_memory);
        grid_all_reduce(model->grid, GRID_TP, d_memory);
        stack_backward(&encoder, d_memory);
    }
    model->rule = NULL;
    return dropped_tokens(model);
}
