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

static void add_sublayer(struct layer_stack *stack, const struct params *params,
                         enum sublayer_kind kind, int layer) {
    const enum stack which = stack->which;
    stack->sublayers[stack->count++] = (struct sublayer){
        .kind = kind,
        .layer = layer,
        .norm.scale = params_weight(params, roles[kind].norm, which, layer),
        .in = params_weight(params, roles[kind].in, which, layer),
        .out = params_weight(params, roles[kind].out, which, layer),
        .memory_in =
            kind == CROSS_ATTENTION ? params_weight(params, ROLE_CROSS_KV, which, layer) : NULL,
    };
}

static void build_stack(struct layer_stack *stack, const struct params *params, enum stack which,
                        int layers) {
    *stack = (struct layer_stack){
        .which = which,
        .sublayers = memory_new(COUNT_OF(roles) * (size_t)layers, sizeof *stack->sublayers),
        .final_norm.scale = params_weight(params, ROLE_FINAL_NORM, which, 0),
        .bias_table = params_weight(params, ROLE_BIAS, which, 0),
    };
    for (int layer = 0; layer < layers; layer++) {
        add_sublayer(stack, params, SELF_ATTENTION, layer);
        if (which == STACK_DECODER) add_sublayer(stack, params, CROSS_ATTENTION, layer);
        add_sublayer(stack, params, FEED_FORWARD, layer);
    }
}

struct model *model_create(struct params *params, struct grid *grid, struct backend *backend,
                           struct lengths tokens, bool trains) {
    struct model *model = memory_new(1, sizeof *model);
    *model = (struct model){
        .params = params,
        .grid = grid,
        .backend = backend,
        .tokens = {(int32_t)round_up(tokens.source, backend->token_multiple),
                   (int32_t)round_up(tokens.target, backend->token_multiple)},
        .trains = trains,
    };
    const struct architecture *a = &params->architecture;
    build_stack(&model->stacks[STACK_ENCODER], params, STACK_ENCODER, a->encoder_layers);
    build_stack(&model->stacks[STACK_DECODER], params, STACK_DECODER, a->decoder_layers);
    return model;
}

void model_destroy(struct model *model) {
    if (!model) return;
    for (int i = 0; i < STACK_COUNT; i++) free(model->stacks[i].sublayers);
    free(model);
}

void model_prepare(struct model *model) {
    for (int i = 0; i < STACK_COUNT; i++) bias_prepare(model, &model->stacks[i]);
}

struct row_cost model_row_cost(const struct architecture *a) {
    const double d = a->d_model, inner = (double)a->heads * a->d_kv;
    const double ffn = (a->gated ? 3 : 2) * d * a->d_ff;
    const double encoder = 2.0 * a->encoder_layers, decoder = 2.0 * a->decoder_layers;
    return (struct row_cost){
        .s = encoder * (4 * d * inner + ffn) + decoder * 2 * d * inner,
        .t = decoder * (6 * d * inner + ffn) + 2 * d * a->vocab_size,
        .s_s = encoder * 2 * inner,
        .t_t = decoder * 2 * inner,
        .s_t = decoder * 2 * inner,
    };
}

static struct pass pass_through(struct model *model, enum stack which,
                                const struct micro_batch *micro, const struct training_rule *rule) {
    return (struct pass){
        .model = model,
        .stack = &model->stacks[which],
        .side = which == STACK_ENCODER ? &micro->source : &micro->target,
        .source = &micro->source,
        .dropout_key = rule ? rule->dropout_key : 0,
        .dropout = rule ? rule->dropout : 0,
    };
}

tensor model_measure(struct model *model, const struct micro_batch *micro) {
    const struct pass encoder = pass_through(model, STACK_ENCODER, micro, NULL);
    const struct pass decoder = pass_through(model, STACK_DECODER, micro, NULL);
    stack_forward(&encoder);
    head_loss(model, stack_forward(&decoder), micro->labels, NULL);
    return in_use(&decoder, model->losses);
}

tensor model_train(struct model *model, const struct micro_batch *micro,
                   const struct training_rule *rule) {
    REQUIRE(model->trains);
    const struct pass encoder = pass_through(model, STACK_ENCODER, micro, rule);
    const struct pass decoder = pass_through(model, STACK_DECODER, micro, rule);
    stack_forward(&encoder);
    head_loss(model, stack_forward(&decoder), micro->labels, rule);

    stack_backward(&decoder, in_use(&decoder, model->branch));
    const tensor d_memory = in_use(&encoder, model->d_memory);
    grid_sum(model->grid, GRID_MODEL, d_memory);
    stack_backward(&encoder, d_memory);
    return in_use(&decoder, model->losses);
}
