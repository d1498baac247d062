/* ffn.h: the parts of a feed-forward network that each expert of an MoE layer has too. */
#pragma once
#include "model/layers/linear.h"

struct ffn_weights {
    struct weight *in, *out; /* When gated, `in` is the gate beside the up projection. */
};

void ffn_declare(struct param_table *table);
struct ffn_weights ffn_weights_of(const struct params *params, const struct layer *layer,
                                  int expert);
/* The activation op's arguments for that many rows, with its tensors taken as activations. */
struct hidden_layer ffn_hidden_layer(struct pass *pass, const struct layer *layer, int64_t rows);
/* Returns the gradient of the activation's input, in scratch memory or in place of d_hidden. */
tensor ffn_activation_backward(struct pass *pass, const struct hidden_layer *activation,
                               tensor d_hidden);
