/* stack.h: an encoder or decoder: an embedding, sublayers around a residual, a final norm. */
#pragma once
#include "model/fp16.h"

struct layer_stack {
    struct layer *embedding; /* NULL if the model lacks this stack. */
    struct layer *layers;    /* `count` sublayers, and then the final norm. */
    int count;
    /* The backward pass ends at this layer, as all before it is frozen; count + 1 for no pass. */
    int lowest;
    bool recomputes; /* Activation checkpointing: a sublayer keeps only its residual. */
    struct fp16_scales *scales;
    tensor bias_buckets, unused_grad;
};

static inline bool stack_has_backward(const struct layer_stack *stack) {
    return stack->embedding && stack->lowest <= stack->count;
}

/* Returns the output for all tokens, which is kept until the model's next pass. */
tensor stack_forward(const struct layer_stack *stack, struct pass *pass);
/* Starts from this TP rank's part of the output's gradient, which it may overwrite. That comes from
 * tp_take, in either element type. */
void stack_backward(const struct layer_stack *stack, struct pass *pass, tensor d_output);
