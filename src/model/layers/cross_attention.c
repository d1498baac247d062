/* cross_attention.c: out = O(softmax(Q(x) K(e)') V(e)), where e is the encoder's output.
 *
 * Each TP rank has some of the heads, and adds its part to e's gradient. That is reduced once,
 * after the decoder's last backward. */
#include "base/memory.h"
#include "model/layers/attention.h"
#include "model/layers/layers.h"

struct cross_attention {
    struct weight *q, *kv, *o;
    struct attention core; /* For the backward pass. */
};

static void declare(struct param_table *table) { attention_declare(table, false); }

static void *create(const struct params *params, const struct layer *layer) {
    (void)params;
    struct cross_attention *self = memory_new(1, sizeof *self);
    self->q = unit_weight(layer->unit, PART_Q, NO_EXPERT);
    self->kv = unit_weight(layer->unit, PART_K, NO_EXPERT);
    self->o = unit_weight(layer->unit, PART_O, NO_EXPERT);
    return self;
}

/* Q, with one part; or K beside V, with two. */
static tensor project(struct pass *pass, struct linear linear, int parts) {
    const tensor y = take(pass->activations, linear.x.type, linear.x.rows,
                          parts * attention_width(pass->params));
    linear_forward(pass, linear, y);
    return y;
}

static void attend(struct pass *pass, struct layer *layer, tensor x) {
    struct cross_attention *self = layer->state;
    const tensor q = project(pass, linear_of(self->q, x, pass->side), 1);
    const tensor kv = project(pass, linear_of(self->kv, pass->encoder_output, pass->source), 2);
    self->core = attention_of(pass, layer, q, kv, pass->source);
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
    const tensor d_kv = take(pass->scratch, d_q.type, self->core.k.rows, 2 * d_q.cols);
    const struct attention_grads grads = {
        .d_q = d_q,
        .d_k = attention_part(pass, d_kv, 0),
        .d_v = attention_part(pass, d_kv, 1),
        .d_out = d_heads,
    };
    OP(pass->backend, attend_backward, &grads, &self->core);

    const struct linear kv = linear_of(self->kv, pass->encoder_output, pass->source);
    struct accumulator *d_encoder = pass->d_encoder_output;
    if (d_encoder) {
        linear_backward_input(pass, kv, d_encoder->sum, d_kv, d_encoder->is_written);
        d_encoder->is_written = true;
    }
    linear_backward_weight(pass, kv, d_kv);
    linear_backward_sublayer(pass, layer, linear_of(self->q, x, pass->side), d_x, d_q);
}

static void lay_out_cache(const struct params *params, struct layer *layer, struct arena *arena,
                          struct lengths rows) {
    layer->kv_cache =
        arena_tensor(arena, params->backend->compute, rows.source, 2 * attention_width(params));
}

static void prefill(struct pass *encoder, struct layer *layer, tensor encoder_output,
                    struct cache_fill fill) {
    const struct cross_attention *self = layer->state;
    const tensor kv = project(encoder, linear_of(self->kv, encoder_output, encoder->side), 2);
    OP(encoder->backend, scatter_rows, layer->kv_cache, tensor_rows(kv, 0, fill.count), fill.rows);
}

static void decode(struct pass *pass, struct layer *layer, tensor out, tensor x) {
    const struct cross_attention *self = layer->state;
    const tensor q = project(pass, linear_of(self->q, x, pass->side), 1);
    struct cached_attention core = cached_attention_of(pass, q);
    core.source = cached_keys_of(layer->kv_cache, pass->decoding->source);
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
