#include "model/layers/pooler.h"

#include "model/layers/layers.h"
#include "model/layers/linear.h"

static const struct mask unmasked;

static void declare(struct param_table *table) {
    table_add(table,
              (struct param_spec){PART_OUT, DIM_DENSE_OUT, DIM_DENSE_IN, .usage = USED_ON_VECTORS});
    if (table->params->architecture.embedder.modules[table->layer->block].has_bias)
        table_add(table,
                  (struct param_spec){PART_BIAS, DIM_ONE, DIM_DENSE_OUT, .usage = USED_AS_SCALARS});
}

const struct layer_methods dense_layer = {.declare = declare};

static struct unit *dense_unit(const struct params *params, int module) {
    const struct layer_spec *layer = params->layers.items + params->layers.count - 1;
    while (layer->block != module) layer--;
    return params_unit(params, layer);
}

static tensor as_operand(struct pass *pass, struct workspace *workspace, tensor x) {
    if (x.type == pass->backend->compute) return x;
    const tensor operand = take(workspace, pass->backend->compute, x.rows, x.cols);
    OP(pass->backend, convert, operand, x, unmasked);
    return operand;
}

static tensor stage_forward(struct pooler_stage *stage, struct pass *pass, int index, tensor x) {
    const struct vector_module *module = &pass->params->architecture.embedder.modules[index];
    *stage = (struct pooler_stage){.map = {x, .function = module->function}};
    if (module->width) {
        const struct unit *unit = dense_unit(pass->params, index);
        stage->weight = unit_weight(unit, PART_OUT, NO_EXPERT);
        stage->bias = unit_weight(unit, PART_BIAS, NO_EXPERT);
        stage->operand = as_operand(pass, pass->saved, x);
        stage->map.x = take(pass->saved, x.type, x.rows, module->width);
        if (stage->bias) stage->map.bias = stage->bias->value;
        matmul(pass, (struct matmul){stage->map.x, stage->operand, stage->weight->value,
                                     .transpose_b = true, .alpha = 1});
    }
    const tensor y = take_like(pass->saved, stage->map.x);
    OP(pass->backend, map_vectors, y, &stage->map);
    return y;
}

tensor pooler_forward(struct pooler *pooler, struct pass *pass, tensor encoded) {
    const struct embedder *embedder = &pass->params->architecture.embedder;
    pooler->sequences = (struct pooled_sequences){encoded, pass->side->sequences.offsets,
                                                  .ranges = pass->side->pooled};
    tensor y =
        take(pass->saved, pass->backend->accum, pass->rows, embedder->pooling_count * encoded.cols);
    for (int i = 0; i < embedder->pooling_count; i++) {
        pooler->sequences.mode = embedder->poolings[i];
        OP(pass->backend, pool, tensor_cols(y, i * encoded.cols, encoded.cols), &pooler->sequences);
    }
    for (int i = 0; i < embedder->module_count; i++)
        y = stage_forward(&pooler->stages[i], pass, i, y);
    return y;
}

static tensor stage_backward(const struct pooler_stage *stage, struct pass *pass, tensor d) {
    const tensor d_bias =
        stage->bias && stage->bias->trains ? dp_grad(pass->params, stage->bias) : (tensor){0};
    OP(pass->backend, map_vectors_backward, d, d_bias, &stage->map);
    if (!stage->weight) return d;
    const tensor d_y = as_operand(pass, pass->scratch, d);
    const tensor d_x = take(pass->scratch, d.type, d.rows, stage->operand.cols);
    if (stage->weight->trains) add_to_grad(pass, stage->weight, d_y, stage->operand, 1);
    matmul(pass, (struct matmul){d_x, d_y, stage->weight->value, .alpha = 1});
    return d_x;
}

void pooler_backward(const struct pooler *pooler, struct pass *pass, tensor d_encoded, tensor d) {
    const struct embedder *embedder = &pass->params->architecture.embedder;
    const size_t scratch_used = pass->scratch->arena.used;
    for (int i = embedder->module_count - 1; i >= 0; i--)
        d = stage_backward(&pooler->stages[i], pass, d);
    OP(pass->backend, zero, d_encoded);
    struct pooled_sequences sequences = pooler->sequences;
    for (int i = 0; i < embedder->pooling_count && !tensor_is_empty(d_encoded); i++) {
        sequences.mode = embedder->poolings[i];
        OP(pass->backend, pool_backward, d_encoded,
           tensor_cols(d, i * d_encoded.cols, d_encoded.cols), &sequences);
    }
    pass->scratch->arena.used = scratch_used;
}
