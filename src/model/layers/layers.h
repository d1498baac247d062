/* layers.h: the kinds of layer, and the calls of those that are no sublayer. */
#pragma once
#include "model/layers/layer.h"

extern const struct layer_methods embedding_layer, self_attention_layer, cross_attention_layer,
    ffn_layer, moe_layer, final_norm_layer, lm_head_layer, dense_layer;

/* ---- embedding.c ---- */

/* `out` is this TP rank's part of a sum. */
void embedding_forward(struct pass *pass, const struct layer *layer, tensor out);
/* It may overwrite d_out. */
void embedding_backward(struct pass *pass, const struct layer *layer, tensor d_out);

/* ---- norm.c: an RMSNorm, fused with the residual add before it ---- */

/* Declares nothing unless the layer names that part. */
void norm_declare(struct param_table *table, enum part part, enum dim width);
/* residual = previous + dropout(added), and `normed` is its norm. `previous` is empty at first.
 * The tensors of these three functions have only the rank's own rows; see tensor_parallel.h. */
void norm_forward(struct pass *pass, struct layer *layer, tensor normed, tensor residual,
                  tensor previous, tensor added);
void norm_recompute(struct pass *pass, struct layer *layer, tensor normed);
/* Adds to d_residual, and writes d_added, which may be d_normed. A frozen scale's gradient goes to
 * `unused`. */
void norm_backward(struct pass *pass, const struct layer *layer, tensor d_added, tensor d_residual,
                   tensor d_normed, tensor unused);

/* The norm of a sublayer's output or of heads, if the layer has that part. Returns what the
 * backward reads, in memory of `saved`, which is NULL if there will be none. */
struct rms_norm norm_in_place(struct pass *pass, const struct layer *layer, enum part part,
                              tensor x, struct workspace *saved);
void norm_in_place_backward(struct pass *pass, const struct layer *layer, enum part part,
                            tensor d_x, const struct rms_norm *norm);

/* ---- lm_head.c ---- */

/* Fills `losses`, [tokens, LOSS_COUNT]. In training it also adds to the head's gradient, and if
 * the layer needs_input_grad, writes this TP rank's part of d_x. */
void lm_head_loss(struct pass *pass, const struct layer *layer, tensor losses, tensor d_x, tensor x,
                  const int32_t *labels);
/* Returns the logits of two ids on every TP rank, from only their rows of the head. */
tensor lm_head_two_logits(struct pass *pass, const struct layer *layer, tensor x,
                          const int32_t ids[2]);
/* A part of the vocabulary's logits for each token. */
struct logits {
    tensor values; /* [tokens, this rank's entries] */
    /* Where the caller allows it, a head that is one matmul with packed weights writes none, and
     * leaves that matmul here, for pick_logits. It is valid until the next pass. */
    bool is_deferred;
    struct matmul deferred;
};
/* Writes them into `buffers`, whose values have room for the padding columns. */
struct logits lm_head_logits(struct pass *pass, const struct layer *layer, struct logits buffers,
                             tensor x);
