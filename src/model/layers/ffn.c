/* ffn.c: out = OUT(dropout(f(IN(x)))), or with a gate, OUT(dropout(f(GATE(x)) * UP(x))).
 *
 * Each TP rank has a shard of d_ff, and so a part of `out` and of d_x. */
#include "model/layers/ffn.h"

#include "base/memory.h"
#include "model/layers/fp8.h"
#include "model/layers/layers.h"

struct ffn {
    struct ffn_weights weights;
    /* For the backward pass. */
    struct linear out;
    struct hidden_layer activation;
};

void ffn_declare(struct param_table *table) {
    const bool gated = table->params->architecture.gated;
    table_add(table, (struct param_spec){gated ? PART_GATE : PART_IN, DIM_FFN, DIM_MODEL,
                                         .is_fused = false});
    if (gated) table_add(table, (struct param_spec){PART_UP, DIM_FFN, DIM_MODEL, .is_fused = true});
    table_add(table, (struct param_spec){PART_OUT, DIM_MODEL, DIM_FFN, .is_fused = false});
}

struct ffn_weights ffn_weights_of(const struct params *params, const struct layer *layer,
                                  int expert) {
    const enum part in = params->architecture.gated ? PART_GATE : PART_IN;
    return (struct ffn_weights){unit_weight(layer->unit, in, expert),
                                unit_weight(layer->unit, PART_OUT, expert)};
}

static void *create(const struct params *params, const struct layer *layer) {
    struct ffn *self = memory_new(1, sizeof *self);
    self->weights = ffn_weights_of(params, layer, NO_EXPERT);
    return self;
}

struct hidden_layer ffn_hidden_layer(struct pass *pass, const struct layer *layer, int64_t rows) {
    const struct architecture *a = &pass->params->architecture;
    const struct range width = layer->shard->ffn;
    struct hidden_layer activation = {
        .input =
            take(pass->activations, pass->backend->compute, rows, (1 + a->gated) * width.count),
        .activation = a->activation,
        .gated = a->gated,
        .mask = dropout_mask(pass, layer, INSIDE),
        .scale_exponent = layer->scale_exponent,
        .overflowed = layer->overflowed,
    };
    activation.mask.first_feature = (int32_t)width.first;
    /* ReLU's output tells its backward pass all that its input would. */
    const bool is_in_place = !a->gated && a->activation == ACTIVATION_RELU;
    activation.hidden = is_in_place
                            ? activation.input
                            : take(pass->activations, pass->backend->compute, rows, width.count);
    return activation;
}

tensor ffn_activation_backward(struct pass *pass, const struct hidden_layer *activation,
                               tensor d_hidden) {
    const tensor d_input =
        activation->gated ? take_like(pass->scratch, activation->input) : d_hidden;
    OP(pass->backend, activate_backward, d_input, d_hidden, activation);
    return d_input;
}

static struct linear in_of(const struct pass *pass, const struct layer *layer, tensor x) {
    const struct ffn *self = layer->state;
    struct linear in = linear_of(self->weights.in, x, pass->side);
    in.y_exponent = layer->scale_exponent;
    return in;
}

static void activate(struct pass *pass, struct layer *layer, tensor x) {
    struct ffn *self = layer->state;
    self->activation = ffn_hidden_layer(pass, layer, x.rows);
    self->out = linear_of(self->weights.out, self->activation.hidden, pass->side);
    self->out.x_exponent = layer->scale_exponent;
    linear_forward(pass, in_of(pass, layer, x), self->activation.input);
    self->activation.cast = fp8_offer(pass, self->weights.out, FP8_INPUT, self->activation.hidden);
    OP(pass->backend, activate, &self->activation);
}

static void forward(struct pass *pass, struct layer *layer, tensor out, tensor x) {
    const struct ffn *self = layer->state;
    activate(pass, layer, x);
    linear_forward(pass, self->out, out);
}

static void backward(struct pass *pass, struct layer *layer, tensor d_x, tensor d_out, tensor x) {
    struct ffn *self = layer->state;
    const tensor d_hidden = take_like(pass->scratch, self->activation.hidden);
    linear_backward_weight(pass, self->out, d_out);
    linear_backward_input(pass, self->out, d_hidden, d_out, false);
    self->activation.cast =
        layer->needs_input_grad
            ? fp8_offer(pass, self->weights.in, FP8_GRADIENT, self->activation.input)
            : (struct cast){0};
    const tensor d_input = ffn_activation_backward(pass, &self->activation, d_hidden);
    linear_backward_sublayer(pass, layer, in_of(pass, layer, x), d_x, d_input);
}

const struct layer_methods ffn_layer = {
    .declare = ffn_declare,
    .create = create,
    .forward = forward,
    .recompute = activate,
    .backward = backward,
    .decode = forward,
};
