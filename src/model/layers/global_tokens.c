/* The sum over a block and its backward are the embedding's two ops, the other way round. Q is
 * fused with K and V, so the global tokens get queries too, which nothing reads. */
#include "model/layers/global_tokens.h"

#include "model/layers/attention.h"
#include "model/layers/layers.h"
#include "model/layers/position_bias.h"

void global_tokens_declare(struct param_table *table) {
    if (table->layer->has_position_bias) position_bias_declare(table, PART_GLOBAL_BIAS);
    norm_declare(table, PART_GLOBAL_NORM, DIM_MODEL);
}

struct global_tokens global_tokens_of(const struct params *params, const struct layer *layer) {
    const struct layer_spec *first = layer->spec;
    while (!first->has_position_bias) first--;
    return (struct global_tokens){
        .qkv = unit_weight(layer->unit, PART_Q, NO_EXPERT),
        .scale = unit_weight(layer->unit, PART_GLOBAL_NORM, NO_EXPERT),
        .bias_table = unit_weight(params_unit(params, first), PART_GLOBAL_BIAS, NO_EXPERT),
    };
}

/* A dry run has no lists, and takes each row for as long as the longest. */
static struct sequences blocks_of(const struct pass *pass, const struct layer *layer) {
    if (!pass_is_dry_run(pass)) return pass->side->blocks.sequences;
    const struct sequences *rows = &pass->side->sequences;
    const int32_t size = layer->spec->global_block_size;
    return (struct sequences){
        .count = rows->count, .tokens = rows->tokens / size, .longest = rows->longest / size};
}

static struct linear projection_of(const struct pass *pass, const struct global_tokens *self) {
    return (struct linear){self->qkv, self->norm.normed, pass->side->blocks.sequences.token_indices,
                           .factor = 1};
}

/* K beside V, without the rows of zeros that follow the last block. */
static tensor keys_and_values(const struct pass *pass, const struct layer *layer, tensor qkv) {
    const int64_t q = attention_query_width(layer->shard);
    return tensor_rows(tensor_cols(qkv, q, qkv.cols - q), 0, blocks_of(pass, layer).tokens);
}

/* There are as many rows as the tokens could have blocks, to keep the matmuls' shapes few. */
struct side_keys global_tokens_forward(struct pass *pass, const struct layer *layer,
                                       struct global_tokens *self, tensor x) {
    struct backend *backend = pass->backend;
    const struct global_blocks *blocks = &pass->side->blocks;
    const int64_t rows = x.rows / layer->spec->global_block_size;
    const tensor sums = take(pass->activations, backend->accum, rows, x.cols);
    OP(backend, zero, sums);
    OP(backend, embed_backward, sums, x, blocks->of_tokens, blocks->order, 0);

    self->norm = (struct residual_norm){.residual = sums,
                                        .previous = sums,
                                        .scale = self->scale->value,
                                        .epsilon = pass->params->architecture.norm_epsilon};
    self->norm.normed = take(pass->activations, x.type, rows, x.cols);
    self->norm.inverse_rms = take(pass->activations, backend->accum, rows, 1);
    OP(backend, residual_norm, &self->norm);

    self->projected =
        take(pass->activations, x.type, rows, 3 * attention_query_width(layer->shard));
    linear_forward(pass, projection_of(pass, self), self->projected);
    const tensor bias = take_like(pass->activations, pass->bias.values);
    OP(backend, spread_bias, bias, self->bias_table->value, pass->bias.buckets);
    const tensor kv = keys_and_values(pass, layer, self->projected);
    return (struct side_keys){attention_keys(layer, kv), attention_values(layer, kv),
                              blocks_of(pass, layer), bias, layer->spec->global_block_size};
}

void global_tokens_take_grads(struct pass *pass, const struct layer *layer,
                              struct global_tokens *self, struct attention_grads *grads) {
    self->d_projected = take_like(pass->scratch, self->projected);
    self->d_bias = take_like(pass->scratch, pass->bias.values);
    OP(pass->backend, zero, self->d_projected);
    OP(pass->backend, zero, self->d_bias);
    const tensor d_kv = keys_and_values(pass, layer, self->d_projected);
    grads->d_side_k = attention_keys(layer, d_kv);
    grads->d_side_v = attention_values(layer, d_kv);
    grads->d_side_bias = self->d_bias;
}

void global_tokens_backward(struct pass *pass, const struct layer *layer,
                            const struct global_tokens *self, tensor d_x) {
    struct backend *backend = pass->backend;
    if (self->bias_table->trains)
        OP(backend, spread_bias_backward, dp_grad(pass->params, self->bias_table), self->d_bias,
           pass->bias.buckets);
    linear_backward_weight(pass, projection_of(pass, self), self->d_projected);
    if (!layer->needs_input_grad && !self->scale->trains) return;

    const tensor d = take_like(pass->scratch, self->norm.normed);
    struct residual_norm_grads grads = {.d_sublayer_out = d, .d_normed = d};
    grads.d_residual = take_like(pass->scratch, self->norm.residual);
    grads.d_scale = self->scale->trains ? dp_grad(pass->params, self->scale)
                                        : take_like(pass->scratch, self->norm.scale);
    linear_backward_input(pass, projection_of(pass, self), d, self->d_projected, false);
    OP(backend, zero, grads.d_residual);
    OP(backend, residual_norm_backward, &grads, &self->norm);
    if (layer->needs_input_grad) OP(backend, embed, d_x, d, pass->side->blocks.of_tokens, 0);
}
