/* attention.h: what self-attention and cross-attention have in common. */
#pragma once
#include "model/layers/linear.h"

/* Q, K, V and O, and the norms of heads if the layer names them. With `fuses_q`, which takes as
 * many key heads as heads, the first three are one weight; otherwise K and V are. */
void attention_declare(struct param_table *table, bool fuses_q);

/* Of this TP rank's heads of Q, side by side. */
static inline int64_t attention_query_width(const struct stack_shard *shard) {
    return shard->heads.count * shard->whole.d_kv;
}

/* Of the heads of K that this TP rank makes, which may be more than it reads. */
static inline int64_t attention_key_width(const struct stack_shard *shard) {
    return (shard->has_whole_keys ? shard->whole.key_heads : shard->key_heads.count) *
           shard->whole.d_kv;
}

/* Of K beside V as the projection makes them, the heads that this TP rank reads. */
tensor attention_keys(const struct layer *layer, tensor kv);
tensor attention_values(const struct layer *layer, tensor kv);
/* Readies the gradient of K beside V, of which the op writes only those heads. */
void attention_clear_unread(struct pass *pass, const struct layer *layer, tensor d_kv);

/* The op's arguments, with no bias, causal mask or window. Its outputs are new activations. */
struct attention attention_of(struct pass *pass, const struct layer *layer, tensor q, tensor kv,
                              const struct side *keys);

/* ---- Keys and values of the encoder's output ---- */

struct source_keys {
    struct weight *weight; /* K with V. */
    struct rms_norm norm;  /* For the backward pass. */
};

/* Returns K beside V, as new activations. */
tensor source_keys_forward(struct pass *pass, const struct layer *layer, struct source_keys *keys);
/* Adds to the weights' gradients, and adds this TP rank's part to that of the encoder's output. */
void source_keys_backward(struct pass *pass, const struct layer *layer,
                          const struct source_keys *keys, tensor d_kv);
/* Writes them to the layer's source_cache. */
void source_keys_prefill(struct pass *encoder, const struct layer *layer, struct source_keys *keys,
                         tensor encoder_output, struct cache_fill fill);

/* ---- Decoding ---- */

/* A new KV cache, in which keys lie beside values. */
tensor attention_lay_out_cache(const struct params *params, const struct layer *layer,
                               struct arena *arena, int64_t rows);

/* A KV cache as the queries of this step see it. */
static inline struct cached_keys cached_keys_of(tensor cache, struct cache_lookup lookup) {
    const int64_t width = cache.cols / 2;
    return (struct cached_keys){tensor_cols(cache, 0, width), tensor_cols(cache, width, width),
                                lookup};
}

/* The op's arguments, with no keys yet. Its output is scratch. */
struct cached_attention cached_attention_of(struct pass *pass, const struct layer *layer, tensor q);
