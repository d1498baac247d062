#include "model/layers/linear.h"

#include "model/layers/fp8.h"
#include "model/layers/tensor_parallel.h"

#include <math.h>

/* Fused weights that differ in being frozen each have their own columns of y. */
static struct weight *next_fused(struct weight *weight, int64_t *column) {
    *column += weight->value.rows;
    return weight->is_continued ? weight + 1 : NULL;
}

void linear_forward(struct pass *pass, struct linear linear, tensor y) {
    const double alpha = ldexp(linear.factor, linear.x_exponent - linear.y_exponent);
    int64_t column = 0;
    for (struct weight *w = linear.weight; w; w = next_fused(w, &column))
        fp8_matmul(pass, w,
                   (struct matmul){tensor_cols(y, column, w->value.rows), linear.x, w->value,
                                   .transpose_b = true, .alpha = alpha});
    if (pass->params->adapter_rank) lora_forward(pass, linear, y);
}

void linear_backward_input(struct pass *pass, struct linear linear, tensor d_x, tensor d_y,
                           bool accumulates) {
    int64_t column = 0;
    for (struct weight *w = linear.weight; w; w = next_fused(w, &column))
        fp8_matmul(pass, w,
                   (struct matmul){d_x, tensor_cols(d_y, column, w->value.rows), w->value,
                                   .accumulate = accumulates || w != linear.weight,
                                   .alpha = linear.factor});
    if (pass->params->adapter_rank) lora_backward_input(pass, linear, d_x, d_y);
}

void linear_backward_weight(struct pass *pass, struct linear linear, tensor d_y) {
    int64_t column = 0;
    for (struct weight *w = linear.weight; w; w = next_fused(w, &column))
        if (w->trains)
            add_to_grad(pass, w, tensor_cols(d_y, column, w->value.rows), linear.x,
                        ldexp(linear.factor, linear.x_exponent));
    if (pass->params->adapter_rank) lora_backward_weight(pass, linear, d_y);
}

void linear_backward_sublayer(struct pass *pass, const struct layer *layer, struct linear linear,
                              tensor d_x, tensor d_y) {
    if (layer->needs_input_grad) linear_backward_input(pass, linear, d_x, d_y, false);
    tp_wait_gather(pass);
    if (layer->needs_input_grad) tp_start_reduce(pass, d_x);
    linear_backward_weight(pass, linear, d_y); /* Last, to overlap the reduction. */
}
