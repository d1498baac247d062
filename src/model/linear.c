/* linear.c: y = x W', with W stored as [out, in], and LoRA's adapters beside it. */
#include "model/layers.h"

#include <math.h>

static void multiply(const struct linear *linear, struct matmul product) {
    OP(linear->model->backend, multiply, &product);
}

/* The step's first writer overwrites, which saves zeroing and reading the gradient. */
static void add_to_grad(const struct linear *linear, struct weight *weight, tensor d_y, tensor x,
                        double alpha) {
    multiply(linear, (struct matmul){weight->grad, d_y, x, .transpose_a = true,
                                     .accumulate = !weight->grad_is_stale, .alpha = alpha});
    weight->grad_is_stale = false;
}

/* ---- Adapters. Their narrow products are cheap, so each is repeated and none is kept. ---- */

/* Dropout's own factor is left to the products, since x may be near the top of fp16's range. */
static double adapter_factor(const struct linear *linear) {
    const struct model *model = linear->model;
    const double kept = model->rule ? 1 - model->params->adapter_dropout : 1;
    return linear->factor * model->params->adapter_scale / kept;
}

static struct mask adapter_mask(const struct linear *linear, const struct param *base) {
    const struct model *model = linear->model;
    if (!model->rule) return (struct mask){0};
    const uint64_t key =
        noise_key(model, NOISE_OF_ADAPTERS, (uint64_t)(base - model->params->items));
    struct dropout dropout = dropout_at_rate(key, model->params->adapter_dropout);
    dropout.scale = 1;
    return (struct mask){dropout, linear->token_indices, (int32_t)base->slice.cols.first};
}

static tensor dropped_like(const struct linear *linear, tensor x) {
    return tensor_of(linear->model->dropped.data, x.type, x.rows, x.cols);
}

static tensor dropped_input(const struct linear *linear, const struct param *base) {
    const struct mask mask = adapter_mask(linear, base);
    if (mask.dropout.threshold == 0) return linear->x;
    const tensor dropped = dropped_like(linear, linear->x);
    OP(linear->model->backend, convert, dropped, linear->x, mask);
    return dropped;
}

static tensor narrowed_input(const struct linear *linear, const struct param *base, tensor x) {
    const tensor narrowed = tensor_rows(linear->model->narrowed, 0, x.rows);
    multiply(linear,
             (struct matmul){narrowed, x, base->down->value, .transpose_b = true, .alpha = 1});
    return narrowed;
}

static tensor narrowed_grad(const struct linear *linear, const struct param *base, tensor d_y) {
    const tensor d_narrowed = tensor_rows(linear->model->narrowed, 0, d_y.rows);
    multiply(linear,
             (struct matmul){d_narrowed, d_y, base->up->value, .alpha = adapter_factor(linear)});
    return d_narrowed;
}

static void adapter_forward(const struct linear *linear, const struct param *base, tensor y) {
    const tensor narrowed = narrowed_input(linear, base, dropped_input(linear, base));
    const double alpha = ldexp(adapter_factor(linear), linear->x_shrink - linear->y_shrink);
    multiply(linear, (struct matmul){y, narrowed, base->up->value, .transpose_b = true,
                                     .accumulate = true, .alpha = alpha});
}

static void adapter_backward_input(const struct linear *linear, const struct param *base,
                                   tensor d_x, tensor d_y) {
    const struct mask mask = adapter_mask(linear, base);
    const bool drops = mask.dropout.threshold != 0;
    const tensor part = drops ? dropped_like(linear, d_x) : d_x;
    multiply(linear, (struct matmul){part, narrowed_grad(linear, base, d_y), base->down->value,
                                     .accumulate = !drops, .alpha = 1});
    if (drops) OP(linear->model->backend, add, d_x, part, mask);
}

static void adapter_backward_weight(const struct linear *linear, const struct param *base,
                                    tensor d_y) {
    const tensor x = dropped_input(linear, base);
    const double growth = ldexp(1, linear->x_shrink);
    if (base->up->trains)
        add_to_grad(linear, base->up, d_y, narrowed_input(linear, base, x),
                    growth * adapter_factor(linear));
    if (base->down->trains)
        add_to_grad(linear, base->down, narrowed_grad(linear, base, d_y), x, growth);
}

/* Those that `base` makes. Under LoRA, all of a role is frozen alike, and so is one weight. */
static tensor columns_of(const struct linear *linear, const struct param *base, tensor y) {
    const int64_t width = base->slice.rows.count;
    return tensor_cols(y, (base - linear->weight->params) * width, width);
}

/* ---- The weights of one role, each with its own columns of y ---- */

static struct weight *next_of_role(struct weight *weight, int64_t *column) {
    *column += weight->value.rows;
    return weight->is_continued ? weight + 1 : NULL;
}

void linear_forward(struct linear linear, tensor y) {
    const double alpha = ldexp(linear.factor, linear.x_shrink - linear.y_shrink);
    int64_t column = 0;
    for (struct weight *w = linear.weight; w; w = next_of_role(w, &column))
        multiply(&linear, (struct matmul){tensor_cols(y, column, w->value.rows), linear.x, w->value,
                                          .transpose_b = true, .alpha = alpha});
    for (const struct param *p = linear.weight->params; p < weight_end(linear.weight); p++)
        if (p->down) adapter_forward(&linear, p, columns_of(&linear, p, y));
}

void linear_backward_input(struct linear linear, tensor d_x, tensor d_y, bool accumulates) {
    int64_t column = 0;
    for (struct weight *w = linear.weight; w; w = next_of_role(w, &column))
        multiply(&linear, (struct matmul){d_x, tensor_cols(d_y, column, w->value.rows), w->value,
                                          .accumulate = accumulates || w != linear.weight,
                                          .alpha = linear.factor});
    for (const struct param *p = linear.weight->params; p < weight_end(linear.weight); p++)
        if (p->down) adapter_backward_input(&linear, p, d_x, columns_of(&linear, p, d_y));
}

void linear_backward_weight(struct linear linear, tensor d_y) {
    int64_t column = 0;
    for (struct weight *w = linear.weight; w; w = next_of_role(w, &column))
        if (w->trains)
            add_to_grad(&linear, w, tensor_cols(d_y, column, w->value.rows), linear.x,
                        ldexp(linear.factor, linear.x_shrink));
    for (const struct param *p = linear.weight->params; p < weight_end(linear.weight); p++)
        if (p->down) adapter_backward_weight(&linear, p, columns_of(&linear, p, d_y));
}
