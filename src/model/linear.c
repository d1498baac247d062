/* linear.c: y = x W', with W stored as [out, in]. */
#include "model/layers.h"

void linear_forward(const struct model *model, tensor y, tensor x, const struct weight *weight) {
    const struct product product = {y, x, weight->value, .transpose_b = true, .alpha = 1};
    OP(model->backend, multiply, &product);
}

void linear_backward_input(const struct model *model, tensor d_x, tensor d_y,
                           const struct weight *weight) {
    const struct product product = {d_x, d_y, weight->value, .alpha = 1};
    OP(model->backend, multiply, &product);
}

/* The step's first micro-batch overwrites, which saves zeroing and reading the gradient. */
void linear_backward_weight(const struct model *model, struct weight *weight, tensor d_y,
                            tensor x) {
    const struct product product = {
        weight->grad, d_y, x, .transpose_a = true, .accumulate = !weight->grad_is_stale,
        .alpha = 1};
    OP(model->backend, multiply, &product);
    weight->grad_is_stale = false;
}
