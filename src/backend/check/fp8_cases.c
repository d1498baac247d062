/* fp8_cases.c: casts, alone and within other ops, and matmuls of their results. */
#include "backend/check/trial.h"

#include "base/memory.h"

#include <math.h>

enum {
    GRADIENT = OWN_FLAG,
    TRANSPOSED = OWN_FLAG << 1,
    EXTREME = OWN_FLAG << 2,
    ACCUMULATE = OWN_FLAG << 3,
    GATED = OWN_FLAG << 4,
};

/* clang-format off */
static const struct shape cast_shapes[] = {
    {"usual",              5,   64, .flags = QUICK},
    {"a gradient",         5,   64, .flags = QUICK | GRADIENT, .layout = STRIDED},
    {"a transpose",       80,  144, .flags = QUICK | TRANSPOSED},
    {"extremes",           2,   16, .flags = EXTREME},
    {"extreme gradients",  2,   19, .flags = EXTREME | GRADIENT},
    {"odd",                3,   37, .layout = UNALIGNED},
    {"wide",               2, 4112, .layout = MIXED},
    {"no tokens",          0,   16, .flags = GRADIENT},
    {0},
};

static const struct shape fused_shapes[] = {
    {"usual",              5,   64, .flags = QUICK | DROPOUT | GATED},
    {"ungated",            3,   48, .layout = STRIDED},
    {"odd",                6,   21, .flags = DROPOUT | GATED, .layout = UNALIGNED},
    {"wide",               2, 4112, .flags = DROPOUT},
    {"no tokens",          0,   16, .flags = GATED},
    {0},
};

static const struct shape matmul_shapes[] = {
    {"forward",            8,   48,  32, .flags = QUICK},
    {"input gradient",     8,   32,  48, .flags = QUICK | GRADIENT},
    {"added to fp32",     35,   16, 272, .flags = GRADIENT | ACCUMULATE},
    {0},
};
/* clang-format on */

static enum dtype format_of(const struct trial *t) {
    return trial_has(t, GRADIENT) ? DTYPE_E5M2 : DTYPE_E4M3;
}

static struct cast new_cast(struct trial *t, enum dtype type, int64_t rows, int64_t cols,
                            enum accuracy accuracy) {
    struct cast cast = {.scale = 32};
    cast.values = trial_output(t, "values", accuracy, trial_dense(t, type, rows, cols));
    cast.maximum = trial_fill(t, trial_dense(t, t->accum, 1, 1), 0.125, 0);
    trial_output(t, "maximum", accuracy, cast.maximum);
    return cast;
}

/* Ties, subnormals, and both sides of saturation, in each format once it is scaled. */
static void plant_extremes(struct trial *t, tensor x, double scale) {
    const double sizes[] = {17,  19,  9,     11,    0x1p-10, 0x3p-10, 0x1p-17, 0x3p-17,
                            448, 466, 57344, 61440, 1e9,     0,       NAN};
    for (int64_t i = 0; i < (int64_t)COUNT_OF(sizes); i++) {
        trial_set(t, x, 0, i, sizes[i] / scale);
        trial_set(t, x, 1, x.cols - 1 - i, -sizes[i] / scale);
    }
}

static void cast(struct trial *t, const struct shape *s) {
    const bool transposed = trial_has(t, TRANSPOSED);
    const tensor x = trial_random(t, t->compute, s->rows, s->cols);
    const struct cast copy = new_cast(t, format_of(t), transposed ? s->cols : s->rows,
                                      transposed ? s->rows : s->cols, EXACT);
    if (trial_has(t, EXTREME)) plant_extremes(t, x, copy.scale);
    RUN(t, cast, &copy, x, transposed);
}

/* A result, the cast that its op makes, and a separate one that must have the same bits. */
struct fused {
    tensor result;
    struct cast within, after;
};

static struct fused new_fused(struct trial *t, enum dtype type, int64_t rows, int64_t cols) {
    struct fused f = {
        .result = trial_output(t, "the result", ABSOLUTE, trial_view(t, t->compute, rows, cols))};
    f.after = f.within = new_cast(t, type, rows, cols, UNSPECIFIED);
    f.within.values = trial_repeat(t, "values", f.after.values);
    f.within.maximum = trial_fill(t, trial_repeat(t, "maximum", f.after.maximum), 0.125, 0);
    t->workload = (struct workload){.tokens = rows, .width = cols};
    return f;
}

static void casts_in_norms(struct trial *t, const struct shape *s) {
    const struct fused normed = new_fused(t, DTYPE_E4M3, s->rows, s->cols);
    const struct fused d_out = new_fused(t, DTYPE_E5M2, s->rows, s->cols);
    struct residual_norm n = {
        .normed = normed.result, .normed_cast = normed.within, .epsilon = 0.01};
    n.mask = trial_mask(t, s->rows);
    n.previous = n.residual = trial_random(t, t->accum, s->rows, s->cols);
    n.inverse_rms = trial_output(t, "inverse_rms", RELATIVE, trial_dense(t, t->accum, s->rows, 1));
    n.scale = trial_fill(t, trial_view(t, t->accum, 1, s->cols), 1, 0.5);
    struct residual_norm_grads g = {.d_sublayer_out = d_out.result,
                                    .d_sublayer_out_cast = d_out.within};
    g.d_normed = trial_random(t, t->compute, s->rows, s->cols);
    g.d_residual =
        trial_output(t, "d_residual", ABSOLUTE, trial_random(t, t->accum, s->rows, s->cols));
    g.d_scale = trial_output(t, "d_scale", ABSOLUTE, trial_random(t, t->accum, 1, s->cols));
    RUN(t, residual_norm, &n);
    RUN(t, residual_norm_backward, &g, &n);
    RUN(t, cast, &normed.after, normed.result, false);
    RUN(t, cast, &d_out.after, d_out.result, false);
}

static void casts_in_activations(struct trial *t, const struct shape *s) {
    struct hidden_layer h = {.activation = ACTIVATION_GELU_TANH, .gated = trial_has(t, GATED)};
    h.mask = trial_mask(t, s->rows);
    h.input = trial_random(t, t->compute, s->rows, (int64_t)(1 + h.gated) * s->cols);
    const tensor d_hidden = trial_random(t, t->compute, s->rows, s->cols);
    const struct fused hidden = new_fused(t, DTYPE_E4M3, s->rows, s->cols);
    const struct fused d_input = new_fused(t, DTYPE_E5M2, s->rows, h.input.cols);
    h.hidden = hidden.result;
    h.cast = hidden.within;
    RUN(t, activate, &h);
    h.cast = d_input.within;
    RUN(t, activate_backward, d_input.result, d_hidden, &h);
    RUN(t, cast, &hidden.after, hidden.result, false);
    RUN(t, cast, &d_input.after, d_input.result, false);
}

/* Tensor cores add fp8 products with fewer bits than fp32 has. */
static void multiply(struct trial *t, const struct shape *s) {
    struct matmul p = {.transpose_b = true, .accumulate = trial_has(t, ACCUMULATE), .alpha = 0.25};
    p.a = trial_random(t, format_of(t), s->rows, s->inner);
    p.b = trial_random(t, DTYPE_E4M3, s->cols, s->inner);
    p.c = trial_random(t, p.accumulate ? t->accum : t->compute, s->rows, s->cols);
    trial_output(t, "c", NARROW, p.c);
    RUN(t, multiply, &p);
}

const struct op_cases fp8_cases[] = {
    {"cast", cast, cast_shapes},
    {"casts_in_norms", casts_in_norms, fused_shapes},
    {"casts_in_activations", casts_in_activations, fused_shapes},
    {"multiply_fp8", multiply, matmul_shapes},
    {0},
};
