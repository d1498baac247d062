/* moe_slots.h: sorts an MoE layer's tokens by expert, on the host, so that each expert is two plain
 * matmuls over its own rows, which are called slots. An expert serves only the first tokens that
 * choose it in each example, so neither the grid nor the batch changes which are dropped. */
#pragma once
#include "model/layers/layer.h"

/* The lists are on the device. See `struct routing` and `struct routing_grads`. */
struct moe_slots {
    int experts; /* A dry run has no choices, so there the first expert stands for all. */
    const int32_t *of_tokens, *tokens, *token_indices, *examples, *counts;
    int64_t count;
    int64_t most;             /* For any choices of that many tokens. */
    struct range *of_experts; /* The caller's array, which gets filled. */
};

/* `choices` has each token's expert, on the device. It waits for the device. */
void moe_slots_assign(struct pass *pass, struct moe_slots *slots, tensor choices);
