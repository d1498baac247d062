/* cross_attention.c: out = O(softmax(Q(x) K(e)') V(e)), where e is the encoder's output.
 *
 * Each TP rank has some of the heads, and adds its part to e's gradient. That is reduced once,
 * after the decoder's last backward. */
#include "base/memory.h"
#include "model/layers/absorbed_attention.h"
#include "model/layers/attention.h"
#include "model/layers/layers.h"

struct cross_attention {
    struct weight *q, *o;
    struct source_keys source;
    struct attention core; /* For the backward pass. */
};

static void declare(struct param_table *table) { attention_declare(table, false); }

static void *create(const struct params *params, const struct layer *layer) {
    (void)params;
    struct cross_attention *self = memory_new(1, sizeof *self);
    self->q = unit_weight(layer->unit, PART_Q, NO_EXPERT);
    self->source.weight = unit_weight(layer->unit, PART_K, NO_EXPERT);
    self->o = unit_weight(layer->unit, PART_O, NO_EXPERT);
    return self;
}

static tensor project(struct pass *pass, const struct layer *layer, tensor x) {
    const struct cross_attention *self = layer->state;
    const tensor q = take(pass->activations, x.type, x.rows, attention_query_width(layer->shard));
    linear_forward(pass, linear_of(self->q, x, pass->side), q);
    return q;
}

static void attend(struct pass *pass, struct layer *layer, tensor x) {
    struct cross_attention *self = layer->state;
    const tensor q = project(pass, layer, x);
    const tensor kv = source_keys_forward(pass, layer, &self->source);
    self->core = attention_of(pass, layer, q, kv, pass->source);
    if (pass->side->by_row.count) self->core.queries = pass->side->by_row;
    OP(pass->backend, attend, &self->core);
}

static void forward(struct pass *pass, struct layer *layer, tensor out, tensor x) {
    const struct cross_attention *self = layer->state;
    attend(pass, layer, x);
    linear_forward(pass, linear_of(self->o, self->core.out, pass->side), out);
}

static void backward(struct pass *pass, struct layer *layer, tensor d_x, tensor d_out, tensor x) {
    const struct cross_attention *self = layer->state;
    const struct linear o = linear_of(self->o, self->core.out, pass->side);
    const tensor d_heads = take_like(pass->scratch, self->core.out);
    linear_backward_weight(pass, o, d_out);
    linear_backward_input(pass, o, d_heads, d_out, false);

    const tensor d_q = take_like(pass->scratch, d_heads);
    const tensor d_kv =
        take(pass->scratch, d_q.type, self->core.k.rows, 2 * attention_key_width(layer->shard));
    attention_clear_unread(pass, layer, d_kv);
    const struct attention_grads grads = {
        .d_q = d_q,
        .d_k = attention_keys(layer, d_kv),
        .d_v = attention_values(layer, d_kv),
        .d_out = d_heads,
    };
    OP(pass->backend, attend_backward, &grads, &self->core);

    source_keys_backward(pass, layer, &self->source, d_kv);
    linear_backward_sublayer(pass, layer, linear_of(self->q, x, pass->side), d_x, d_q);
}

static void lay_out_cache(const struct params *params, struct layer *layer, struct arena *arena,
                          struct lengths rows) {
    layer->source_cache = attention_lay_out_cache(params, layer, arena, rows.source);
}

static void prefill(struct pass *encoder, struct layer *layer, tensor encoder_output,
                    struct cache_fill fill) {
    struct cross_attention *self = layer->state;
    source_keys_prefill(encoder, layer, &self->source, encoder_output, fill);
}

static void decode(struct pass *pass, struct layer *layer, tensor out, tensor x) {
    const struct cross_attention *self = layer->state;
    struct cached_attention core = cached_attention_of(pass, layer, project(pass, layer, x));
    core.source = cached_keys_of(layer->source_cache, pass->decoding->source);
    if (pass->decoding->absorbs)
        absorbed_attend(pass, self->source.weight, &core);
    else
        OP(pass->backend, attend_cached, &core);
    linear_forward(pass, linear_of(self->o, core.out, pass->side), out);
}

const struct layer_methods cross_attention_layer = {
    .declare = declare,
    .create = create,
    .forward = forward,
    .recompute = attend,
    .backward = backward,
    .decode = decode,
    .lay_out_cache = lay_out_cache,
    .prefill = prefill,
};
