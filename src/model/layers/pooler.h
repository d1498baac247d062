/* pooler.h: runs a `struct embedder` on the encoder's output. Every TP rank does all of it. */
#pragma once
#include "model/layers/layer.h"

/* What a forward pass leaves for its backward. */
struct pooler {
    struct pooled_sequences sequences;
    struct pooler_stage {
        struct weight *weight, *bias; /* Either may be NULL. */
        tensor operand;               /* Of the weight's matmul. */
        struct vector_map map;
    } stages[MOST_VECTOR_MODULES];
};

/* Returns a vector for each of the pass's rows, in the accumulation type. */
tensor pooler_forward(struct pooler *pooler, struct pass *pass, tensor encoded);
/* Takes this TP rank's part of the vectors' gradient, which it overwrites. Adds to the weights'
 * gradients, and writes its part of d_encoded (accum) unless that is empty. */
void pooler_backward(const struct pooler *pooler, struct pass *pass, tensor d_encoded, tensor d);
