/* mix.c: what lies between a sublayer's two products: attention, or an activation. */
#include "model/layers.h"

static struct hidden_layer hidden_layer_of(const struct pass *pass, int index) {
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    const struct sparse *sparse = sublayer->sparse;
    const struct params *params = pass->model->params;
    const int64_t rows = sparse ? sparse->slot_count : pass->side->sequences.tokens;
    struct hidden_layer layer = {
        .hidden = tensor_rows(sublayer->mixed, 0, rows),
        .input = tensor_rows(sublayer->projected, 0, rows),
        .activation = params->architecture.activation,
        .gated = params->architecture.gated,
        .mask = pass_mask(pass, index, SITE_INNER),
        .scale_exponent = sublayer->scale_exponent,
    };
    layer.mask.first_feature = (int32_t)params->ffn.first;
    if (sparse) layer.mask.token_indices = sparse->slot_places;
    if (layer.hidden.type == DTYPE_F16)
        layer.overflowed = tensor_cols(pass->stack->overflows.device, index, 1);
    return layer;
}

static void feed_forward(const struct pass *pass, int index) {
    const struct hidden_layer layer = hidden_layer_of(pass, index);
    OP(pass->model->backend, activate, &layer);
}

static tensor feed_forward_backward(const struct pass *pass, int index, tensor d_mixed) {
    const struct hidden_layer layer = hidden_layer_of(pass, index);
    const tensor d_input =
        layer.gated ? shaped_like(pass->model->d_projected, layer.input) : d_mixed;
    OP(pass->model->backend, activate_backward, d_input, d_mixed, &layer);
    return d_input;
}

struct qkv {
    tensor q, k, v;
};

/* Queries lead `own`. Keys and values end `memory`, which in self-attention is the same tensor. */
static struct qkv split_qkv(tensor own, tensor memory, int64_t width) {
    return (struct qkv){tensor_cols(own, 0, width),
                        tensor_cols(memory, memory.cols - 2 * width, width),
                        tensor_cols(memory, memory.cols - width, width)};
}

static struct linear memory_projection(const struct pass *pass, const struct sublayer *sublayer) {
    const struct sequences *source = &pass->source->sequences;
    const tensor memory = pass->model->stacks[STACK_ENCODER].final_norm.normed;
    return linear_of(pass->model, sublayer->memory_in, tensor_rows(memory, 0, source->tokens),
                     source->token_indices);
}

static tensor keys_and_values(const struct pass *pass, const struct sublayer *sublayer) {
    if (sublayer->kind == SELF_ATTENTION) return in_use(pass, sublayer->projected);
    return tensor_rows(sublayer->memory_projected, 0, pass->source->sequences.tokens);
}

static struct attention attention_of(const struct pass *pass, int index) {
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    const struct params *params = pass->model->params;
    const bool is_self = sublayer->kind == SELF_ATTENTION;
    const tensor out = in_use(pass, sublayer->mixed);
    const struct qkv qkv =
        split_qkv(in_use(pass, sublayer->projected), keys_and_values(pass, sublayer), out.cols);
    return (struct attention){
        .out = out,
        .lse = tensor_of(sublayer->lse.data, sublayer->lse.type, params->heads.count, out.rows),
        .q = qkv.q,
        .k = qkv.k,
        .v = qkv.v,
        .bias = is_self ? pass->stack->bias : (tensor){0},
        .queries = pass->side->sequences,
        .keys = (is_self ? pass->side : pass->source)->sequences,
        .heads = (int32_t)params->heads.count,
        .head_size = params->architecture.d_kv,
        .first_head = (int32_t)params->heads.first,
        .causal = is_self && pass->stack->which == STACK_DECODER,
        .dropout = pass_mask(pass, index, SITE_INNER).dropout,
    };
}

static void attend(const struct pass *pass, int index) {
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    if (sublayer->kind == CROSS_ATTENTION)
        linear_forward(memory_projection(pass, sublayer), keys_and_values(pass, sublayer));
    const struct attention attention = attention_of(pass, index);
    OP(pass->model->backend, attend, &attention);
}

/* Each decoder layer adds to the encoder output's gradient; the last layer comes first. */
static void memory_backward(const struct pass *pass, const struct sublayer *sublayer,
                            tensor d_keys_and_values) {
    const struct model *model = pass->model;
    const struct linear projection = memory_projection(pass, sublayer);
    const bool is_last = sublayer->bucket->layer + 1 == model->params->architecture.decoder_layers;
    if (stack_has_backward(&model->stacks[STACK_ENCODER]))
        linear_backward_input(projection, tensor_rows(model->d_memory, 0, projection.x.rows),
                              d_keys_and_values, !is_last);
    linear_backward_weight(projection, d_keys_and_values);
}

static tensor attend_backward(const struct pass *pass, int index, tensor d_mixed) {
    const struct model *model = pass->model;
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    const bool is_self = sublayer->kind == SELF_ATTENTION;
    const tensor d_own = shaped_like(model->d_projected, in_use(pass, sublayer->projected));
    const tensor d_memory =
        is_self ? d_own : shaped_like(model->d_memory_projected, keys_and_values(pass, sublayer));
    const struct qkv d = split_qkv(d_own, d_memory, d_mixed.cols);
    const struct attention_grads grads = {d.q, d.k, d.v,
                                          is_self ? pass->stack->d_bias : (tensor){0}, d_mixed};
    const struct attention attention = attention_of(pass, index);
    OP(model->backend, attend_backward, &grads, &attention);
    if (!is_self) memory_backward(pass, sublayer, d_memory);
    return d_own;
}

static void attend_cached(const struct pass *pass, int index) {
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    const struct params *params = pass->model->params;
    const bool is_self = sublayer->kind == SELF_ATTENTION;
    const tensor out = in_use(pass, sublayer->mixed), own = in_use(pass, sublayer->projected);
    if (is_self)
        OP(pass->model->backend, scatter_rows, sublayer->cache,
           tensor_cols(own, out.cols, 2 * out.cols), pass->cache->new_places);
    const struct qkv qkv = split_qkv(own, sublayer->cache, out.cols);
    const struct cache_lookup *lookup = is_self ? &pass->cache->self : &pass->cache->cross;
    const struct cached_attention attention = {
        .out = out,
        .q = qkv.q,
        .k = qkv.k,
        .v = qkv.v,
        .bias = is_self ? pass->stack->bias : (tensor){0},
        .starts = lookup->starts,
        .lengths = lookup->lengths,
        .block_table = lookup->block_table,
        .heads = (int32_t)params->heads.count,
        .head_size = params->architecture.d_kv,
        .longest = lookup->longest,
    };
    OP(pass->model->backend, attend_cached, &attention);
}

void mix_forward(const struct pass *pass, int index) {
    if (pass->stack->sublayers[index].kind == FEED_FORWARD)
        feed_forward(pass, index);
    else if (pass->cache)
        attend_cached(pass, index);
    else
        attend(pass, index);
}

tensor mix_backward(const struct pass *pass, int index, tensor d_mixed) {
    return pass->stack->sublayers[index].kind == FEED_FORWARD
               ? feed_forward_backward(pass, index, d_mixed)
               : attend_backward(pass, index, d_mixed);
}
