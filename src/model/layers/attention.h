/* attention.h: what self-attention and cross-attention have in common. */
#pragma once
#include "model/layers/linear.h"

#include <math.h>

/* T5 does not scale its scores, so Q starts smaller than K and V by that factor instead. */
static inline void attention_declare(struct param_table *table, bool fuses_q) {
    const struct architecture *a = &table->params->architecture;
    const struct init small = {INIT_NORMAL, 1 / sqrt((double)a->d_model * a->d_kv)};
    table_add(table, (struct param_spec){PART_Q, DIM_HEAD_FEATURES, DIM_MODEL, .init = small});
    table_add(table,
              (struct param_spec){PART_K, DIM_HEAD_FEATURES, DIM_MODEL, .is_fused = fuses_q});
    table_add(table, (struct param_spec){PART_V, DIM_HEAD_FEATURES, DIM_MODEL, .is_fused = true});
    table_add(table, (struct param_spec){PART_O, DIM_MODEL, DIM_HEAD_FEATURES, .is_fused = false});
}

/* Of this TP rank's heads, side by side. */
static inline int64_t attention_width(const struct params *params) {
    return params->heads.count * params->architecture.d_kv;
}

/* Of Q, K and V that lie side by side, the one at `index`. */
static inline tensor attention_part(const struct pass *pass, tensor fused, int index) {
    return tensor_cols(fused, index * attention_width(pass->params), attention_width(pass->params));
}

/* The op's arguments, with no bias and no causal mask. Its outputs are new activations. */
static inline struct attention attention_of(struct pass *pass, const struct layer *layer, tensor q,
                                            tensor kv, const struct side *keys) {
    const struct params *params = pass->params;
    struct attention attention = {
        .q = q,
        .k = attention_part(pass, kv, 0),
        .v = attention_part(pass, kv, 1),
        .queries = pass->side->sequences,
        .keys = keys->sequences,
        .heads = (int32_t)params->heads.count,
        .head_size = params->architecture.d_kv,
        .first_head = (int32_t)params->heads.first,
        .dropout = dropout_mask(pass, layer, INSIDE).dropout,
    };
    attention.out = take_like(pass->activations, q);
    attention.lse = take(pass->activations, pass->backend->accum, attention.heads, q.rows);
    return attention;
}

/* A KV cache, in which keys lie beside values, as the queries of this step see it. */
static inline struct cached_keys cached_keys_of(tensor cache, struct cache_lookup lookup) {
    const int64_t width = cache.cols / 2;
    return (struct cached_keys){tensor_cols(cache, 0, width), tensor_cols(cache, width, width),
                                lookup};
}

/* The op's arguments, with no keys yet. Its output is scratch. */
static inline struct cached_attention cached_attention_of(struct pass *pass, tensor q) {
    return (struct cached_attention){
        .out = take_like(pass->scratch, q),
        .q = q,
        .groups = pass->decoding->groups,
        .heads = (int32_t)pass->params->heads.count,
        .head_size = pass->params->architecture.d_kv,
    };
}
