/* global_tokens.h: LongT5's transient global tokens. Each is the normed sum of a block of a
 * self-attention layer's input. The layer's own K and V make side keys of them, which every query
 * sees, with a position bias that counts in blocks. */
#pragma once
#include "model/layers/linear.h"

struct global_tokens {
    struct weight *qkv, *scale;
    struct weight *bias_table; /* The stack's first layer's. */
    /* For the backward pass. */
    struct residual_norm norm;
    tensor projected, d_projected, d_bias;
};

void global_tokens_declare(struct param_table *table);
struct global_tokens global_tokens_of(const struct params *params, const struct layer *layer);

/* Returns the side keys of the layer's input x, as new activations. */
struct side_keys global_tokens_forward(struct pass *pass, const struct layer *layer,
                                       struct global_tokens *self, tensor x);
/* Gives the op's backward its places for the side keys' gradients, in scratch memory. */
void global_tokens_take_grads(struct pass *pass, const struct layer *layer,
                              struct global_tokens *self, struct attention_grads *grads);
/* Adds to the weights' gradients. If the layer needs_input_grad, overwrites d_x with this TP rank's
 * part of what the global tokens pass back. */
void global_tokens_backward(struct pass *pass, const struct layer *layer,
                            const struct global_tokens *self, tensor d_x);
