#include "model/layers/attention.h"

#include "model/layers/layers.h"

#include <math.h>

/* T5 does not scale its scores, so its Q starts smaller than K and V by that factor instead. */
void attention_declare(struct param_table *table, bool fuses_q) {
    const struct layer_spec *layer = table->layer;
    const struct stack_widths widths = table_stack(table)->whole;
    const double fan_in = (double)widths.d_model * (layer->scale ? 1 : widths.d_kv);
    const enum dim input = layer->kind == LAYER_CROSS_ATTENTION ? DIM_SOURCE : DIM_MODEL;
    norm_declare(table, PART_Q_NORM, DIM_HEAD_SIZE);
    norm_declare(table, PART_K_NORM, DIM_HEAD_SIZE);
    table_add(table, (struct param_spec){PART_Q, DIM_HEAD_FEATURES, DIM_MODEL,
                                         .init = {INIT_NORMAL, 1 / sqrt(fan_in)}});
    table_add(table, (struct param_spec){PART_K, DIM_KEY_FEATURES, input, .is_fused = fuses_q});
    table_add(table, (struct param_spec){PART_V, DIM_KEY_FEATURES, input, .is_fused = true});
    table_add(table, (struct param_spec){PART_O, DIM_MODEL, DIM_HEAD_FEATURES, .is_fused = false});
}

static int64_t read_width(const struct stack_shard *shard) {
    return shard->key_heads.count * shard->whole.d_kv;
}

static bool has_unread_heads(const struct stack_shard *shard) {
    return read_width(shard) < attention_key_width(shard);
}

tensor attention_keys(const struct layer *layer, tensor kv) {
    const struct stack_shard *shard = layer->shard;
    const int64_t first = shard->has_whole_keys ? shard->key_heads.first * shard->whole.d_kv : 0;
    return tensor_cols(kv, first, read_width(shard));
}

tensor attention_values(const struct layer *layer, tensor kv) {
    return attention_keys(layer, tensor_cols(kv, kv.cols / 2, kv.cols / 2));
}

void attention_clear_unread(struct pass *pass, const struct layer *layer, tensor d_kv) {
    if (has_unread_heads(layer->shard)) OP(pass->backend, zero, d_kv);
}

static struct dropout weights_dropout(const struct pass *pass, const struct layer *layer) {
    const struct architecture *a = &pass->params->architecture;
    const struct dropout usual = dropout_mask(pass, layer, INSIDE).dropout;
    return pass->training && a->has_attention_dropout
               ? dropout_at_rate(usual.key, a->attention_dropout)
               : usual;
}

struct attention attention_of(struct pass *pass, const struct layer *layer, tensor q, tensor kv,
                              const struct side *keys) {
    const struct stack_shard *shard = layer->shard;
    struct attention attention = {
        .q = q,
        .k = attention_keys(layer, kv),
        .v = attention_values(layer, kv),
        .queries = pass->side->sequences,
        .keys = keys->sequences,
        .heads = (int32_t)shard->heads.count,
        .key_heads = (int32_t)shard->key_heads.count,
        .head_size = shard->whole.d_kv,
        .first_head = (int32_t)shard->heads.first,
        .dropout = weights_dropout(pass, layer),
        .scale = layer->spec->scale,
        .cap = layer->spec->cap,
    };
    attention.out = take_like(pass->activations, q);
    attention.lse = take(pass->activations, pass->backend->accum, attention.heads, q.rows);
    return attention;
}

/* ---- Keys and values of the encoder's output ---- */

static tensor project_source(struct pass *pass, const struct layer *layer, struct source_keys *keys,
                             tensor x, const struct side *source) {
    const int64_t width = attention_key_width(layer->shard);
    const tensor kv = take(pass->activations, x.type, x.rows, 2 * width);
    linear_forward(pass, linear_of(keys->weight, x, source), kv);
    keys->norm = norm_in_place(pass, layer, PART_K_NORM, attention_keys(layer, kv),
                               pass->training ? pass->activations : NULL);
    return kv;
}

tensor source_keys_forward(struct pass *pass, const struct layer *layer, struct source_keys *keys) {
    return project_source(pass, layer, keys, pass->encoder_output, pass->source);
}

void source_keys_backward(struct pass *pass, const struct layer *layer,
                          const struct source_keys *keys, tensor d_kv) {
    norm_in_place_backward(pass, layer, PART_K_NORM, attention_keys(layer, d_kv), &keys->norm);
    const struct linear kv = linear_of(keys->weight, pass->encoder_output, pass->source);
    struct accumulator *d_encoder = pass->d_encoder_output;
    if (d_encoder) {
        linear_backward_input(pass, kv, d_encoder->sum, d_kv, d_encoder->is_written);
        d_encoder->is_written = true;
    }
    linear_backward_weight(pass, kv, d_kv);
}

void source_keys_prefill(struct pass *encoder, const struct layer *layer, struct source_keys *keys,
                         tensor encoder_output, struct cache_fill fill) {
    const tensor kv = tensor_rows(
        project_source(encoder, layer, keys, encoder_output, encoder->side), 0, fill.count);
    if (!has_unread_heads(layer->shard)) {
        OP(encoder->backend, scatter_rows, layer->source_cache, kv, fill.rows);
        return;
    }
    const struct cached_keys cache = cached_keys_of(layer->source_cache, (struct cache_lookup){0});
    OP(encoder->backend, scatter_rows, cache.k, attention_keys(layer, kv), fill.rows);
    OP(encoder->backend, scatter_rows, cache.v, attention_values(layer, kv), fill.rows);
}

/* ---- Decoding ---- */

tensor attention_lay_out_cache(const struct params *params, const struct layer *layer,
                               struct arena *arena, int64_t rows) {
    return arena_tensor(arena, params->backend->compute, rows, 2 * read_width(layer->shard));
}

struct cached_attention cached_attention_of(struct pass *pass, const struct layer *layer,
                                            tensor q) {
    return (struct cached_attention){
        .out = take_like(pass->scratch, q),
        .q = q,
        .groups = pass->decoding->groups,
        .heads = (int32_t)layer->shard->heads.count,
        .key_heads = (int32_t)layer->shard->key_heads.count,
        .head_size = layer->shard->whole.d_kv,
        .scale = layer->spec->scale,
        .cap = layer->spec->cap,
    };
}
