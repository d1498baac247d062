/* self_attention.c: out = O(softmax(Q(x) K(x)' + position bias) V(x)), or in place of the bias,
 * with Q and K rotated by their positions. If the layer sees_source, the same K and V also make
 * keys of the encoder's output, which are not rotated and lie under the same softmax. So do the
 * keys of any global tokens.
 *
 * Tensor parallel as in Megatron: each TP rank has some of the heads, and so a part of `out` and
 * of d_x. */
#include "base/memory.h"
#include "model/layers/attention.h"
#include "model/layers/global_tokens.h"
#include "model/layers/layers.h"
#include "model/layers/position_bias.h"
#include "model/layers/tensor_parallel.h"

struct self_attention {
    struct weight *q, *kv, *o; /* Where `kv` is NULL, `q` is all three. */
    struct weight *bias_table; /* NULL in a layer that shares an earlier one's. */
    struct source_keys source;
    struct global_tokens global;
    /* For the backward pass. */
    struct attention core;
    struct rms_norm q_norm, k_norm;
};

/* Of the tokens, or their gradients. With one weight, they are the parts of `all`. */
struct projections {
    tensor q, kv, all;
};

static void declare(struct param_table *table) {
    const struct stack_widths widths = table_stack(table)->whole;
    if (table->layer->has_position_bias) position_bias_declare(table, PART_POSITION_BIAS);
    if (table->layer->global_block_size) global_tokens_declare(table);
    attention_declare(table, widths.key_heads == widths.heads && !table->layer->sees_source);
}

static void *create(const struct params *params, const struct layer *layer) {
    struct self_attention *self = memory_new(1, sizeof *self);
    struct weight *k = unit_weight(layer->unit, PART_K, NO_EXPERT);
    self->q = unit_weight(layer->unit, PART_Q, NO_EXPERT);
    self->kv = self->source.weight = k && !k->params->is_fused ? k : NULL;
    self->o = unit_weight(layer->unit, PART_O, NO_EXPERT);
    self->bias_table = unit_weight(layer->unit, PART_POSITION_BIAS, NO_EXPERT);
    if (layer->spec->global_block_size) self->global = global_tokens_of(params, layer);
    return self;
}

static struct projections take_projections(struct workspace *workspace, const struct layer *layer,
                                           tensor x) {
    const struct self_attention *self = layer->state;
    const int64_t q = attention_query_width(layer->shard),
                  kv = 2 * attention_key_width(layer->shard);
    const tensor all = take(workspace, x.type, x.rows, self->kv ? q : q + kv);
    return (struct projections){
        tensor_cols(all, 0, q),
        self->kv ? take(workspace, x.type, x.rows, kv) : tensor_cols(all, q, kv), all};
}

/* `direction` is 1, or -1 for gradients. */
static void rotate(struct pass *pass, const struct layer *layer, struct projections both,
                   double direction) {
    const struct rotary_positions rotary = layer->spec->rotary;
    if (!rotary.base) return;
    struct rotation rotation = {both.q,
                                pass->side->sequences,
                                pass->decoding ? pass->decoding->own.lengths : NULL,
                                layer->shard->whole.d_kv,
                                rotary.base,
                                direction / rotary.stretch};
    OP(pass->backend, rotate, &rotation);
    rotation.x = attention_keys(layer, both.kv);
    OP(pass->backend, rotate, &rotation);
}

static struct projections project(struct pass *pass, struct layer *layer, tensor x) {
    struct self_attention *self = layer->state;
    const struct projections made = take_projections(pass->activations, layer, x);
    linear_forward(pass, linear_of(self->q, x, pass->side), made.all);
    if (self->kv) linear_forward(pass, linear_of(self->kv, x, pass->side), made.kv);
    struct workspace *saved = pass->training ? pass->activations : NULL;
    self->q_norm = norm_in_place(pass, layer, PART_Q_NORM, made.q, saved);
    self->k_norm = norm_in_place(pass, layer, PART_K_NORM, attention_keys(layer, made.kv), saved);
    rotate(pass, layer, made, 1);
    return made;
}

/* d_x already holds the part of any global tokens. */
static void project_backward(struct pass *pass, const struct layer *layer, tensor d_x,
                             struct projections d, tensor x) {
    const struct self_attention *self = layer->state;
    rotate(pass, layer, d, -1);
    norm_in_place_backward(pass, layer, PART_Q_NORM, d.q, &self->q_norm);
    norm_in_place_backward(pass, layer, PART_K_NORM, attention_keys(layer, d.kv), &self->k_norm);
    const struct linear q = linear_of(self->q, x, pass->side),
                        kv = linear_of(self->kv, x, pass->side);
    if (layer->needs_input_grad)
        linear_backward_input(pass, q, d_x, d.all, layer->spec->global_block_size > 0);
    if (layer->needs_input_grad && self->kv) linear_backward_input(pass, kv, d_x, d.kv, true);
    tp_wait_gather(pass);
    if (layer->needs_input_grad) tp_start_reduce(pass, d_x);
    linear_backward_weight(pass, q, d.all); /* Last, to overlap the reduction. */
    if (self->kv) linear_backward_weight(pass, kv, d.kv);
}

static tensor bias_of(struct pass *pass, const struct layer *layer) {
    const struct self_attention *self = layer->state;
    return layer->spec->rotary.base ? (tensor){0} : position_bias_forward(pass, self->bias_table);
}

static void attend(struct pass *pass, struct layer *layer, tensor x) {
    struct self_attention *self = layer->state;
    const struct projections own = project(pass, layer, x);
    self->core = attention_of(pass, layer, own.q, own.kv, pass->side);
    self->core.bias = bias_of(pass, layer);
    if (pass->side->keys.count) {
        self->core.queries = pass->side->queries;
        self->core.keys = pass->side->keys;
    }
    self->core.causal = layer->spec->is_causal;
    self->core.window = layer->spec->window;
    if (layer->spec->sees_source) {
        const tensor kv = source_keys_forward(pass, layer, &self->source);
        self->core.side = (struct side_keys){attention_keys(layer, kv), attention_values(layer, kv),
                                             .keys = pass->source->sequences};
    }
    if (layer->spec->global_block_size)
        self->core.side = global_tokens_forward(pass, layer, &self->global, x);
    OP(pass->backend, attend, &self->core);
}

static void forward(struct pass *pass, struct layer *layer, tensor out, tensor x) {
    const struct self_attention *self = layer->state;
    attend(pass, layer, x);
    linear_forward(pass, linear_of(self->o, self->core.out, pass->side), out);
}

static void backward(struct pass *pass, struct layer *layer, tensor d_x, tensor d_out, tensor x) {
    struct self_attention *self = layer->state;
    const struct linear o = linear_of(self->o, self->core.out, pass->side);
    const tensor d_heads = take_like(pass->scratch, self->core.out);
    linear_backward_weight(pass, o, d_out);
    linear_backward_input(pass, o, d_heads, d_out, false);

    const struct projections d = take_projections(pass->scratch, layer, d_heads);
    const int64_t source_rows = layer->spec->sees_source ? self->core.side.k.rows : 0;
    const tensor d_source = take(pass->scratch, d.kv.type, source_rows, d.kv.cols);
    attention_clear_unread(pass, layer, d.kv);
    attention_clear_unread(pass, layer, d_source);
    struct attention_grads grads = {
        .d_q = d.q,
        .d_k = attention_keys(layer, d.kv),
        .d_v = attention_values(layer, d.kv),
        .d_bias = self->core.bias.rows ? pass->bias.grad : (tensor){0},
        .d_out = d_heads,
        .d_side_k = attention_keys(layer, d_source),
        .d_side_v = attention_values(layer, d_source),
    };
    if (layer->spec->global_block_size)
        global_tokens_take_grads(pass, layer, &self->global, &grads);
    /* Refills the buffer that core.bias points to, if a later layer with its own table took it. */
    bias_of(pass, layer);
    OP(pass->backend, attend_backward, &grads, &self->core);

    if (layer->spec->sees_source) source_keys_backward(pass, layer, &self->source, d_source);
    if (layer->spec->global_block_size) global_tokens_backward(pass, layer, &self->global, d_x);
    project_backward(pass, layer, d_x, d, x);
    if (self->bias_table) position_bias_backward(pass, layer, self->bias_table);
}

static void lay_out_cache(const struct params *params, struct layer *layer, struct arena *arena,
                          struct lengths rows) {
    layer->kv_cache = attention_lay_out_cache(params, layer, arena, rows.target);
    if (layer->spec->sees_source)
        layer->source_cache = attention_lay_out_cache(params, layer, arena, rows.source);
}

static void prefill(struct pass *encoder, struct layer *layer, tensor encoder_output,
                    struct cache_fill fill) {
    struct self_attention *self = layer->state;
    source_keys_prefill(encoder, layer, &self->source, encoder_output, fill);
}

static void decode(struct pass *pass, struct layer *layer, tensor out, tensor x) {
    const struct self_attention *self = layer->state;
    const struct window window = layer->spec->window;
    const struct projections own = project(pass, layer, x);
    struct cached_attention core = cached_attention_of(pass, layer, own.q);
    core.own = cached_keys_of(layer->kv_cache, pass->decoding->own);
    core.new_k = attention_keys(layer, own.kv);
    core.new_v = attention_values(layer, own.kv);
    core.bias = bias_of(pass, layer);
    core.window = window.is_limited ? window.before + 1 : 0;
    if (layer->spec->sees_source)
        core.source = cached_keys_of(layer->source_cache, pass->decoding->source);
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
    .prefill = prefill,
};
