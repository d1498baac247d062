/* norm.c: RMSNorm. One op adds the last sublayer's output to the residual, and norms the sum. */
#include "model/layers/fp8.h"
#include "model/layers/layers.h"
#include "model/layers/tensor_parallel.h"

void norm_declare(struct param_table *table, enum part part, enum dim width) {
    if (!table->layer->names[part]) return;
    const struct init neutral = {INIT_CONSTANT, 1 - table->params->architecture.norm_offset};
    table_add(table, (struct param_spec){part, DIM_ONE, width, USED_AS_SCALARS, .init = neutral});
}

void norm_forward(struct pass *pass, struct layer *layer, tensor normed, tensor residual,
                  tensor previous, tensor added) {
    layer->norm = (struct residual_norm){
        .normed = normed,
        .residual = residual,
        .previous = previous,
        .sublayer_out = added,
        .scale = unit_weight(layer->unit, PART_NORM, NO_EXPERT)->value,
        .scale_offset = pass->params->architecture.norm_offset,
        .epsilon = pass->params->architecture.norm_epsilon,
        .mask = tp_own_mask(pass, layer, BEFORE_NORM),
        .normed_cast = fp8_offer_input(pass, layer, normed),
    };
    layer->norm.inverse_rms = take(pass->activations, residual.type, residual.rows, 1);
    OP(pass->backend, residual_norm, &layer->norm);
}

void norm_recompute(struct pass *pass, struct layer *layer, tensor normed) {
    norm_forward(pass, layer, normed, layer->norm.residual, layer->norm.residual, (tensor){0});
}

void norm_backward(struct pass *pass, const struct layer *layer, tensor d_added, tensor d_residual,
                   tensor d_normed, tensor unused) {
    struct weight *scale = unit_weight(layer->unit, PART_NORM, NO_EXPERT);
    const struct residual_norm_grads grads = {
        .d_sublayer_out = d_added,
        .d_residual = d_residual,
        .d_scale = scale->trains ? dp_grad(pass->params, scale) : unused,
        .d_normed = d_normed,
        .d_sublayer_out_cast = fp8_offer_gradient(pass, layer - 1),
    };
    OP(pass->backend, residual_norm_backward, &grads, &layer->norm);
}

struct rms_norm norm_in_place(struct pass *pass, const struct layer *layer, enum part part,
                              tensor x, struct workspace *saved) {
    if (!layer->spec->names[part]) return (struct rms_norm){0};
    const struct architecture *a = &pass->params->architecture;
    struct rms_norm norm = {x, .scale = unit_weight(layer->unit, part, NO_EXPERT)->value,
                            .scale_offset = a->norm_offset, .epsilon = a->norm_epsilon};
    if (saved) {
        norm.input = take_like(saved, x);
        norm.inverse_rms = take(saved, pass->backend->accum, x.rows, x.cols / norm.scale.cols);
    }
    OP(pass->backend, rms_norm, &norm);
    return norm;
}

void norm_in_place_backward(struct pass *pass, const struct layer *layer, enum part part,
                            tensor d_x, const struct rms_norm *norm) {
    if (!layer->spec->names[part]) return;
    struct weight *scale = unit_weight(layer->unit, part, NO_EXPERT);
    const tensor d_scale = scale->trains ? dp_grad(pass->params, scale) : (tensor){0};
    OP(pass->backend, rms_norm_backward, d_x, d_scale, norm);
}

const struct layer_methods final_norm_layer = {0};
