/* linear.h: y = factor x W', with W stored as [out, in], plus the part of any LoRA adapters. */
#pragma once
#include "model/layers/layer.h"

struct linear {
    struct weight *weight; /* With any that continue it. */
    tensor x;
    const int32_t *token_indices; /* Of x's rows, for the adapters' dropout. */
    double factor;
    /* In fp16, x and y are stored divided by 2 to these powers. Their gradients are not. */
    int32_t x_exponent, y_exponent;
};

static inline struct linear linear_of(struct weight *weight, tensor x, const struct side *side) {
    return (struct linear){weight, x, side->sequences.token_indices, .factor = 1};
}

void linear_forward(struct pass *pass, struct linear linear, tensor y);
void linear_backward_input(struct pass *pass, struct linear linear, tensor d_x, tensor d_y,
                           bool accumulates);
void linear_backward_weight(struct pass *pass, struct linear linear, tensor d_y);
/* Both, for the projection of a sublayer's input x, as the last work of its backward. */
void linear_backward_sublayer(struct pass *pass, const struct layer *layer, struct linear linear,
                              tensor d_x, tensor d_y);

/* ---- For linear.c and lora.c ---- */

static inline void matmul(const struct pass *pass, struct matmul operands) {
    OP(pass->backend, multiply, &operands);
}

/* The step's first writer overwrites, which saves zeroing and reading the gradient. */
static inline void add_to_grad(const struct pass *pass, struct weight *weight, tensor d_y, tensor x,
                               double alpha) {
    matmul(pass, (struct matmul){weight->grad, d_y, x, .transpose_a = true,
                                 .accumulate = !weight->grad_is_stale, .alpha = alpha});
    weight->grad_is_stale = false;
}

/* Each does the adapters' part of the linear function of the same name. */
void lora_forward(struct pass *pass, struct linear linear, tensor y);
/* For only those rows of the weight: row 0 of this rank's is `first_id`. */
void lora_forward_rows(struct pass *pass, struct linear linear, tensor y, const int32_t *ids,
                       int32_t first_id);
void lora_backward_input(struct pass *pass, struct linear linear, tensor d_x, tensor d_y);
void lora_backward_weight(struct pass *pass, struct linear linear, tensor d_y);
