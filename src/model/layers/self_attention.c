/* self_attention.c: out = O(softmax(Q(x) K(x)' + position bias) V(x)).
 *
 * Tensor parallel as in Megatron: each TP rank has some of the heads, and so a part of `out` and
 * of d_x. */
#include "base/memory.h"
#include "model/layers/attention.h"
#include "model/layers/layers.h"
#include "model/layers/position_bias.h"

struct self_attention {
    struct weight *qkv, *o;
    struct weight *bias_table; /* NULL in a layer that shares an earlier one's. */
    struct attention core;     /* For the backward pass. */
};

static void declare(struct param_table *table) {
    if (table->layer->has_position_bias) position_bias_declare(table);
    attention_declare(table, true);
}

static void *create(const struct params *params, const struct layer *layer) {
    (void)params;
    struct self_attention *self = memory_new(1, sizeof *self);
    self->qkv = unit_weight(layer->unit, PART_Q, NO_EXPERT);
    self->o = unit_weight(layer->unit, PART_O, NO_EXPERT);
    self->bias_table = unit_weight(layer->unit, PART_POSITION_BIAS, NO_EXPERT);
    return self;
}

/* One matmul makes Q, K and V side by side: [tokens, 3 * heads * d_kv]. */
static tensor project(struct pass *pass, const struct self_attention *self, tensor x) {
    const tensor qkv = take(pass->activations, x.type, x.rows, 3 * attention_width(pass->params));
    linear_forward(pass, linear_of(self->qkv, x, pass->side), qkv);
    return qkv;
}

static tensor keys_and_values(tensor qkv) {
    return tensor_cols(qkv, qkv.cols / 3, 2 * qkv.cols / 3);
}

static void attend(struct pass *pass, struct layer *layer, tensor x) {
    struct self_attention *self = layer->state;
    const tensor qkv = project(pass, self, x);
    self->core =
        attention_of(pass, layer, attention_part(pass, qkv, 0), keys_and_values(qkv), pass->side);
    self->core.bias = position_bias_forward(pass, self->bias_table);
    self->core.causal = layer->spec->is_causal;
    OP(pass->backend, attend, &self->core);
}

static void forward(struct pass *pass, struct layer *layer, tensor out, tensor x) {
    const struct self_attention *self = layer->state;
    attend(pass, layer, x);
    linear_forward(pass, linear_of(self->o, self->core.out, pass->side), out);
}

static void backward(struct pass *pass, struct layer *layer, tensor d_x, tensor d_out, tensor x) {
    const struct self_attention *self = layer->state;
    const struct linear o = linear_of(self->o, self->core.out, pass->side);
    const tensor d_heads = take_like(pass->scratch, self->core.out);
    linear_backward_weight(pass, o, d_out);
    linear_backward_input(pass, o, d_heads, d_out, false);

    const tensor d_qkv = take(pass->scratch, d_heads.type, d_heads.rows, 3 * d_heads.cols);
    const struct attention_grads grads = {
        .d_q = attention_part(pass, d_qkv, 0),
        .d_k = attention_part(pass, d_qkv, 1),
        .d_v = attention_part(pass, d_qkv, 2),
        .d_bias = pass->bias.grad,
        .d_out = d_heads,
    };
    /* Refills the buffer that core.bias points to, if a later layer with its own table took it. */
    position_bias_forward(pass, self->bias_table);
    OP(pass->backend, attend_backward, &grads, &self->core);

    linear_backward_sublayer(pass, layer, linear_of(self->qkv, x, pass->side), d_x, d_qkv);
    if (self->bias_table) position_bias_backward(pass, layer, self->bias_table);
}

static void lay_out_cache(const struct params *params, struct layer *layer, struct arena *arena,
                          struct lengths rows) {
    layer->kv_cache =
        arena_tensor(arena, params->backend->compute, rows.target, 2 * attention_width(params));
}

static void decode(struct pass *pass, struct layer *layer, tensor out, tensor x) {
    const struct self_attention *self = layer->state;
    const tensor qkv = project(pass, self, x);
    struct cached_attention core = cached_attention_of(pass, attention_part(pass, qkv, 0));
    core.own = cached_keys_of(layer->kv_cache, pass->decoding->own);
    core.new_k = attention_part(pass, qkv, 1);
    core.new_v = attention_part(pass, qkv, 2);
    core.bias = position_bias_forward(pass, self->bias_table);
    OP(pass->backend, attend_cached, &core);
    linear_forward(pass, linear_of(self->o, core.out, pass->side), out);
}

const struct layer_methods self_attention_layer = {
    .declare = declare,
    .create = create,
    .forward = forward,
    .recompute = attend,
    .backward = backward,
    .decode = decode,
    .lay_out_cache = lay_out_cache,
};
