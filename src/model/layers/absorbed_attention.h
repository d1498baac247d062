/* absorbed_attention.h: cross-attention in decoding that reads the encoder's output e, in place of
 * keys and values made from it (EL-Attention; Yan et al., 2021). For each head,
 *
 *     softmax(q (e K')') (e V')  =  (softmax((q K) e') e) V'
 *
 * So prefill makes no keys and values, and all heads read the same e once, which is half their
 * bytes. The price is two small matmuls for each token. */
#pragma once
#include "model/layers/layer.h"

/* The mean length of `rows` sources from which that is faster, at one query each. It is 0 if it
 * never is, or if the layer or the back end cannot do it. */
int32_t absorbed_attention_pays_from(const struct params *params, const struct backend *backend,
                                     const struct layer *layer, int32_t rows);
/* Writes what attend_cached would, if `core` had the keys and values that `kv` makes of the pass's
 * encoder_output. */
void absorbed_attend(struct pass *pass, const struct weight *kv,
                     const struct cached_attention *core);
