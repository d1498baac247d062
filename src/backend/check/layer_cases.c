/* layer_cases.c: matmuls, and the ops that treat each token by itself. */
#include "backend/check/trial.h"

#include "base/memory.h"

#include <math.h>

enum {
    FROM_ACCUM = OWN_FLAG,
    TO_ACCUM = OWN_FLAG << 1,
    TRANSPOSE_A = OWN_FLAG << 2,
    TRANSPOSE_B = OWN_FLAG << 3,
    ACCUMULATE = OWN_FLAG << 4,
    FIRST_LAYER = OWN_FLAG << 5,
    GATED = OWN_FLAG << 6,
    SATURATED = OWN_FLAG << 7,
    NO_BRANCH = OWN_FLAG << 8,
    EXTREME = OWN_FLAG << 9, /* Values at the ends of fp16's range. */
    SCALED = OWN_FLAG << 10,
    WEIGHT_GRADIENT = TRANSPOSE_A | TO_ACCUM | ACCUMULATE,
};

/* clang-format off */
static const struct shape token_shapes[] = {
    /* name                 tokens width table rows */
    {"usual",                   5,   64,   9, ALIGNED,   .flags = QUICK | DROPOUT | FROM_ACCUM},
    {"plain",                   9,   72,  30, STRIDED,   .flags = 0},
    {"first layer",             3,   40,   4, ALIGNED,   .flags = DROPOUT | FIRST_LAYER | TO_ACCUM},
    {"in place",                6,   48,   7, STRIDED,   .flags = DROPOUT | ALIASED},
    {"in place and odd",        4,   19,   5, UNALIGNED, .flags = ALIASED | FROM_ACCUM | TO_ACCUM},
    {"odd",                     7,   37,  11, UNALIGNED, .flags = DROPOUT | SPLIT | FROM_ACCUM},
    {"odd and dense",           5,   21,   6, ALIGNED,   .flags = DROPOUT | TO_ACCUM},
    {"accum to accum",          5,   80,   3, STRIDED,   .flags = DROPOUT | FROM_ACCUM | TO_ACCUM},
    {"extremes",                2,   13,   3, STRIDED,   .flags = FROM_ACCUM | EXTREME},
    {"no branch",               4,   27,   3, MIXED,     .flags = NO_BRANCH},
    {"no branch, in place",     5,   64,   3, ALIGNED,   .flags = NO_BRANCH | DROPOUT | ALIASED},
    {"partly aligned",          4,   32,   5, MIXED,     .flags = DROPOUT | SPLIT},
    {"one element",             1,    1,   1, ALIGNED,   .flags = FIRST_LAYER},
    {"wide",                    3, 4104,   3, ALIGNED,   .flags = DROPOUT | SPLIT},
    {"wide and odd",            2, 1031,   2, UNALIGNED, .flags = DROPOUT},
    {"many tokens",           601,   56,   5, ALIGNED,   .flags = DROPOUT | ALIASED | SPLIT},
    {"an empty table",          3,   16,   0, ALIGNED,   .flags = SPLIT},
    {"no tokens",               0,   16,   4, ALIGNED,   .flags = DROPOUT},
    {0},
};

static const struct shape matmul_shapes[] = {
    /* name                     m     n     k */
    {"forward",                 8,   24,   32, ALIGNED,   .flags = QUICK | TRANSPOSE_B},
    {"input gradient",          8,   32,   24, ALIGNED,   .flags = QUICK},
    {"weight gradient",        24,   32,    8, ALIGNED,   .flags = QUICK | WEIGHT_GRADIENT},
    {"logits",                  9,   75,   40, STRIDED,   .flags = TRANSPOSE_B | TO_ACCUM},
    {"odd forward",            13,   19,   35, UNALIGNED, .flags = TRANSPOSE_B},
    {"odd input gradient",     17,    5,   21, UNALIGNED, .flags = TO_ACCUM | ACCUMULATE},
    {"odd weight gradient",     7,   33,   11, MIXED,     .flags = WEIGHT_GRADIENT},
    {"both transposed",        10,    6,   15, MIXED,     .flags = TRANSPOSE_A | TRANSPOSE_B},
    {"one row",                 1,  131,  272, ALIGNED,   .flags = TRANSPOSE_B},
    {"three rows",              3,   70,   67, STRIDED,   .flags = TRANSPOSE_B | TO_ACCUM | ACCUMULATE},
    {"forty rows",             40,   53,   48, ALIGNED,   .flags = TRANSPOSE_B},
    {"one column",              9,    1,   20, STRIDED,   .flags = TRANSPOSE_B},
    {"one token",              12,   20,    1, ALIGNED,   .flags = WEIGHT_GRADIENT},
    {"many rows",            1030,   18,   16, STRIDED,   .flags = TRANSPOSE_B},
    {"many columns",            5, 1100,    9, ALIGNED,   .flags = 0},
    {"a long sum",              6,   10, 1100, STRIDED,   .flags = 0},
    {"a long forward sum",      5,    9, 1100, ALIGNED,   .flags = TRANSPOSE_B},
    {"many tokens",            20,    9,  600, ALIGNED,   .flags = WEIGHT_GRADIENT},
    {"added to few rows",       5,   30,   32, STRIDED,   .flags = TRANSPOSE_B | ACCUMULATE},
    {"a long sum added",       14,   12, 1100, MIXED,     .flags = ACCUMULATE},
    {"an even stride",         65,  128,   20, ALIGNED,   .flags = 0},
    {"gradient, even stride",  64,  128,   11, ALIGNED,   .flags = WEIGHT_GRADIENT},
    {"down to rank 2",        130,    2,   64, STRIDED,   .flags = TRANSPOSE_B},
    {"up from rank 1",        130,   64,    1, ALIGNED,   .flags = TRANSPOSE_B | ACCUMULATE},
    {"up from strided rank 1", 33,   40,    1, STRIDED,   .flags = TRANSPOSE_B | ACCUMULATE},
    {"up from rank 3",         48,   35,    3, UNALIGNED, .flags = TRANSPOSE_B | ACCUMULATE},
    {"up from rank 8",        112,   96,    8, STRIDED,   .flags = TRANSPOSE_B | ACCUMULATE},
    {"few rows from rank 4",    3,   24,    4, MIXED,     .flags = TRANSPOSE_B | ACCUMULATE},
    {"back from rank 1",       20,   48,    1, STRIDED,   .flags = ACCUMULATE},
    {"back from rank 5",       64,   72,    5, MIXED,     .flags = ACCUMULATE},
    {"back to rank 1",         32,    1,   40, ALIGNED,   .flags = 0},
    {"a gradient of rank 1",    1,   40,   32, STRIDED,   .flags = WEIGHT_GRADIENT},
    {"a column's gradient",    40,    1,   32, STRIDED,   .flags = WEIGHT_GRADIENT},
    {"no rows",                 0,    8,    8, ALIGNED,   .flags = TRANSPOSE_B},
    {"no columns",              4,    0,    8, ALIGNED,   .flags = TRANSPOSE_B},
    {"an empty sum",            4,    9,    0, ALIGNED,   .flags = TRANSPOSE_B},
    {"an empty strided sum",    4,    9,    0, STRIDED,   .flags = TO_ACCUM},
    {"no tokens to add",        8,    8,    0, ALIGNED,   .flags = WEIGHT_GRADIENT},
    {0},
};

#define ACTIVATION(name, how) .activation = ACTIVATION_##name, .flags = (how)
static const struct shape activation_shapes[] = {
    /* name                 tokens width */
    {"ReLU in place",           4,   64, 0, ALIGNED,   ACTIVATION(RELU, QUICK | DROPOUT | ALIASED)},
    {"gated GELU",              4,   64, 0, ALIGNED,   ACTIVATION(GELU_TANH, QUICK | DROPOUT | GATED)},
    {"odd ReLU",                5,   37, 0, UNALIGNED, ACTIVATION(RELU, DROPOUT | SPLIT)},
    {"odd ReLU in place",       3,   21, 0, UNALIGNED, ACTIVATION(RELU, ALIASED)},
    {"gated ReLU",              3,   24, 0, STRIDED,   ACTIVATION(RELU, GATED)},
    {"GELU",                    3,   40, 0, STRIDED,   ACTIVATION(GELU_TANH, ALIASED)},
    {"odd gated GELU",          5,   19, 0, ALIGNED,   ACTIVATION(GELU_TANH, GATED | DROPOUT | SPLIT)},
    {"exact GELU",              4,   56, 0, MIXED,     ACTIVATION(GELU_ERF, DROPOUT | ALIASED)},
    {"gated exact GELU",        4,   33, 0, UNALIGNED, ACTIVATION(GELU_ERF, GATED)},
    {"SiLU",                    4,   31, 0, ALIGNED,   ACTIVATION(SILU, 0)},
    {"gated SiLU",              4,   48, 0, MIXED,     ACTIVATION(SILU, GATED | DROPOUT | SPLIT)},
    {"saturated GELU",          2,   32, 0, ALIGNED,   ACTIVATION(GELU_TANH, GATED | SATURATED)},
    {"saturated exact GELU",    2,   32, 0, ALIGNED,   ACTIVATION(GELU_ERF, SATURATED)},
    {"saturated SiLU",          2,   32, 0, ALIGNED,   ACTIVATION(SILU, SATURATED)},
    {"scaled ReLU in place",    4,   40, 0, ALIGNED,   ACTIVATION(RELU, SCALED | DROPOUT | ALIASED)},
    {"scaled gated GELU",       4,   24, 0, STRIDED,   ACTIVATION(GELU_TANH, SCALED | GATED)},
    {"odd scaled SiLU",         3,   19, 0, UNALIGNED, ACTIVATION(SILU, SCALED | DROPOUT)},
    {"an infinite input",       2,   16, 0, ALIGNED,   ACTIVATION(RELU, EXTREME | ALIASED)},
    {"an infinite gate",        2,    9, 0, ALIGNED,   ACTIVATION(RELU, EXTREME | GATED)},
    {"a product past 65504",   70,   16, 0, ALIGNED,   ACTIVATION(RELU, SATURATED | GATED)},
    {"wide",                    2, 2824, 0, ALIGNED,   ACTIVATION(GELU_TANH, GATED | DROPOUT)},
    {"many tokens",           601,   56, 0, ALIGNED,   ACTIVATION(RELU, DROPOUT | SPLIT)},
    {"no tokens",               0,   16, 0, ALIGNED,   ACTIVATION(RELU, DROPOUT)},
    {"no width",                3,    0, 0, ALIGNED,   ACTIVATION(GELU_TANH, GATED | DROPOUT)},
    {0},
};
/* clang-format on */

static void reserve_rows(struct trial *t, int64_t tokens, int64_t width) {
    t->workload = (struct workload){.tokens = tokens, .width = width};
}

static enum dtype type_by(const struct trial *t, int accum_flag) {
    return trial_has(t, accum_flag) ? t->accum : t->compute;
}

static void zero(struct trial *t, const struct shape *s) {
    reserve_rows(t, s->rows, s->cols);
    const enum dtype type = trial_has(t, SPLIT) ? DTYPE_F64 : type_by(t, TO_ACCUM);
    const tensor x = trial_output(t, "x", EXACT, trial_dense(t, type, s->rows, s->cols));
    RUN(t, zero, x);
}

/* Ties, subnormals, and both sides of the step to infinity. */
static void plant_extremes(struct trial *t, tensor x) {
    const double sizes[] = {65504,   65519.99, 65520,       1e9,  0x1p-24, 0x1p-25, 0x1.01p-25,
                            0x3p-25, 1e-6,     0x1.ffcp-15, 2049, 2051,    0};
    for (int64_t i = 0; i < (int64_t)COUNT_OF(sizes); i++) {
        trial_set(t, x, 0, i, sizes[i]);
        trial_set(t, x, 1, x.cols - 1 - i, -sizes[i]);
    }
}

static void convert(struct trial *t, const struct shape *s) {
    reserve_rows(t, s->rows, s->cols);
    const tensor x = trial_random(t, type_by(t, FROM_ACCUM), s->rows, s->cols);
    if (trial_has(t, EXTREME)) plant_extremes(t, x);
    const tensor y =
        trial_has(t, ALIASED) ? x : trial_view(t, type_by(t, TO_ACCUM), s->rows, s->cols);
    trial_output(t, "y", trial_has(t, DROPOUT) ? RELATIVE : EXACT, y);
    const struct mask mask = trial_mask(t, s->rows);
    RUN(t, convert, y, x, mask);
}

static void add(struct trial *t, const struct shape *s) {
    reserve_rows(t, s->rows, s->cols);
    const tensor x = trial_random(t, type_by(t, TO_ACCUM), s->rows, s->cols);
    const tensor y = trial_random(t, type_by(t, TO_ACCUM), s->rows, s->cols);
    trial_output(t, "y", ABSOLUTE, y);
    const struct mask mask = trial_mask(t, s->rows);
    RUN(t, add, y, x, mask);
}

static void jitter(struct trial *t, const struct shape *s) {
    reserve_rows(t, s->rows, s->cols);
    const tensor x = trial_random(t, t->compute, s->rows, s->cols);
    const tensor y = trial_has(t, ALIASED) ? x : trial_view(t, t->compute, s->rows, s->cols);
    trial_output(t, "y", RELATIVE, y);
    struct mask mask = trial_mask(t, s->rows);
    if (!mask.token_indices) mask.token_indices = trial_distinct(t, s->rows, 1 << 20);
    RUN(t, jitter, y, x, mask, 0.4);
}

static tensor factor(struct trial *t, bool transposed, int64_t rows, int64_t cols) {
    return trial_random(t, t->compute, transposed ? cols : rows, transposed ? rows : cols);
}

static void multiply(struct trial *t, const struct shape *s) {
    struct matmul p = {.transpose_a = trial_has(t, TRANSPOSE_A),
                       .transpose_b = trial_has(t, TRANSPOSE_B),
                       .accumulate = trial_has(t, ACCUMULATE),
                       .alpha = s->inner % 2 || trial_has(t, TO_ACCUM) ? 0.7 : 1};
    p.a = factor(t, p.transpose_a, s->rows, s->inner);
    p.b = factor(t, p.transpose_b, s->inner, s->cols);
    p.c = trial_view(t, type_by(t, TO_ACCUM), s->rows, s->cols);
    if (p.accumulate) trial_fill(t, p.c, 0, 1);
    if (p.accumulate && dtype_size(type_by(t, TO_ACCUM)) == 2)
        trial_added_to(t, "c", p.c);
    else
        trial_output(t, "c", t->precision == PRECISION_TF32 ? NARROW : ABSOLUTE, p.c);
    reserve_rows(t, p.a.rows, max_of(p.a.cols, s->cols));
    RUN(t, multiply, &p);
}

static void scatter_rows(struct trial *t, const struct shape *s) {
    reserve_rows(t, s->rows, s->cols);
    const tensor cache = trial_random(t, t->compute, s->rows + s->inner, s->cols);
    trial_output(t, "cache", EXACT, cache);
    const tensor x = trial_random(t, t->compute, s->rows, s->cols);
    const int32_t *rows = trial_distinct(t, s->rows, cache.rows);
    RUN(t, scatter_rows, cache, x, rows);
}

/* ---- Embedding ---- */

struct lookups {
    const int32_t *ids, *order;
};

/* Under SPLIT, some ids lie on either side of the table. */
static struct lookups make_lookups(struct trial *t, const struct shape *s) {
    const int32_t margin = trial_has(t, SPLIT) ? 2 : 0, lowest = trial_first(t) - margin;
    const int32_t choices = s->inner + 2 * margin;
    int32_t *ids, *order;
    struct lookups lookups = {.ids = trial_array(t, &ids, s->rows)};
    lookups.order = trial_array(t, &order, s->rows);
    for (int32_t token = 0; token < s->rows; token++) ids[token] = lowest + trial_draw(t, choices);
    for (int32_t id = lowest, listed = 0; id < lowest + choices; id++)
        for (int32_t token = 0; token < s->rows; token++)
            if (ids[token] == id) order[listed++] = token;
    t->workload = (struct workload){.tokens = s->rows, .width = s->cols, .vocab = s->inner};
    return lookups;
}

static void embed(struct trial *t, const struct shape *s) {
    const struct lookups lookups = make_lookups(t, s);
    const tensor y = trial_output(t, "y", EXACT, trial_view(t, t->compute, s->rows, s->cols));
    const tensor table = trial_random(t, t->compute, s->inner, s->cols);
    RUN(t, embed, y, table, lookups.ids, trial_first(t));
}

static void embed_backward(struct trial *t, const struct shape *s) {
    const struct lookups lookups = make_lookups(t, s);
    const tensor d_table = trial_random(t, t->accum, s->inner, s->cols);
    trial_output(t, "d_table", ABSOLUTE, d_table);
    const tensor d_y = trial_random(t, t->compute, s->rows, s->cols);
    RUN(t, embed_backward, d_table, d_y, lookups.ids, lookups.order, trial_first(t));
}

static void scale_tokens(struct trial *t, const struct shape *s) {
    const tensor x = trial_output(t, "x", RELATIVE, trial_random(t, t->compute, s->rows, s->cols));
    const int32_t *ids = trial_integers(t, s->rows, 0, 3);
    RUN(t, scale_tokens, x, 27.7, ids, 1);
}

/* ---- Residual and RMSNorm ---- */

/* The arguments that the forward and the backward share. */
static struct residual_norm make_norm(struct trial *t, const struct shape *s) {
    reserve_rows(t, s->rows, s->cols);
    struct residual_norm n = {.epsilon = 0.01, .mask = trial_mask(t, s->rows)};
    n.residual = trial_view(t, t->accum, s->rows, s->cols);
    n.inverse_rms = trial_dense(t, t->accum, s->rows, 1);
    n.scale = trial_fill(t, trial_view(t, t->accum, 1, s->cols), 1, 0.5);
    n.scale_offset = s->rows % 2;
    return n;
}

static void residual_norm(struct trial *t, const struct shape *s) {
    struct residual_norm n = make_norm(t, s);
    if (!trial_has(t, NO_BRANCH))
        n.sublayer_out = trial_random(t, type_by(t, FROM_ACCUM), s->rows, s->cols);
    if (trial_has(t, ALIASED))
        n.previous = trial_fill(t, n.residual, 0, 1);
    else if (!trial_has(t, FIRST_LAYER))
        n.previous = trial_random(t, t->accum, s->rows, s->cols);
    n.normed = trial_output(t, "normed", ABSOLUTE, trial_view(t, t->compute, s->rows, s->cols));
    trial_output(t, "residual", ABSOLUTE, n.residual);
    trial_output(t, "inverse_rms", RELATIVE, n.inverse_rms);
    struct residual_norm again = {.residual = n.residual,
                                  .previous = n.residual,
                                  .scale = n.scale,
                                  .epsilon = n.epsilon,
                                  .scale_offset = n.scale_offset};
    again.normed = trial_repeat(t, "normed, made again", n.normed);
    again.inverse_rms = trial_repeat(t, "inverse_rms, made again", n.inverse_rms);
    RUN(t, residual_norm, &n);
    RUN(t, residual_norm, &again);
}

static void residual_norm_backward(struct trial *t, const struct shape *s) {
    const struct residual_norm n = make_norm(t, s);
    trial_fill(t, n.residual, 0, 1);
    trial_fill(t, n.inverse_rms, 1.7, 0.3);
    struct residual_norm_grads g = {.d_normed = trial_random(t, t->compute, s->rows, s->cols)};
    g.d_sublayer_out =
        trial_has(t, ALIASED) ? g.d_normed : trial_view(t, t->compute, s->rows, s->cols);
    trial_output(t, "d_sublayer_out", ABSOLUTE, g.d_sublayer_out);
    g.d_residual =
        trial_output(t, "d_residual", ABSOLUTE, trial_random(t, t->accum, s->rows, s->cols));
    g.d_scale = trial_output(t, "d_scale", ABSOLUTE, trial_random(t, t->accum, 1, s->cols));
    RUN(t, residual_norm_backward, &g, &n);
}

/* ---- Activation ---- */

static struct hidden_layer make_hidden_layer(struct trial *t, const struct shape *s) {
    struct hidden_layer h = {
        .activation = s->activation, .gated = trial_has(t, GATED), .mask = trial_mask(t, s->rows)};
    h.input = trial_view(t, t->compute, s->rows, h.gated ? 2 * s->cols : s->cols);
    if (t->compute == DTYPE_F16 && trial_has(t, SCALED)) h.scale_exponent = 2;
    trial_fill(t, h.input, 0, ldexp(trial_has(t, SATURATED) ? 300 : 4, -h.scale_exponent));
    if (trial_has(t, EXTREME)) { /* ReLU keeps the infinity out of the hidden vector. */
        trial_set(t, h.input, 1, s->cols - 1, -1);
        trial_set(t, h.input, 1, h.input.cols - 1, -INFINITY);
    }
    if (!tensor_is_empty(h.input)) trial_set(t, h.input, 0, 0, 0); /* ReLU's slope is 0 here. */
    const bool in_place = trial_has(t, ALIASED) && s->activation == ACTIVATION_RELU;
    h.hidden = in_place ? h.input : trial_view(t, t->compute, s->rows, s->cols);
    reserve_rows(t, s->rows, h.input.cols);
    return h;
}

/* The oracle's fp64 holds what fp16 cannot, so it has to be told. */
static void expect_overflow(const struct hidden_layer *h) {
    for (int64_t row = 0; row < h->hidden.rows; row++)
        for (int64_t col = 0; col < h->hidden.cols; col++)
            if (isinf(trial_round(tensor_get(h->hidden, row, col), DTYPE_F16)))
                tensor_set(h->overflowed, 0, 0, 1);
}

static void activate(struct trial *t, const struct shape *s) {
    struct hidden_layer h = make_hidden_layer(t, s);
    trial_output(t, "hidden", ABSOLUTE, h.hidden);
    if (t->compute == DTYPE_F16)
        h.overflowed = trial_output(t, "overflowed", EXACT, trial_random(t, t->accum, 1, 1));
    RUN(t, activate, &h);
    if (t->compute == DTYPE_F16 && t->is_oracle && trial_ready(t)) expect_overflow(&h);
}

static void activate_backward(struct trial *t, const struct shape *s) {
    const struct hidden_layer h = make_hidden_layer(t, s);
    const tensor d_hidden = trial_random(t, t->compute, s->rows, s->cols);
    const tensor d_input =
        trial_has(t, ALIASED) ? d_hidden : trial_view(t, t->compute, s->rows, h.input.cols);
    trial_output(t, "d_input", ABSOLUTE, d_input);
    RUN(t, activate_backward, d_input, d_hidden, &h);
}

const struct op_cases layer_cases[] = {
    {"zero", zero, token_shapes},
    {"convert", convert, token_shapes},
    {"add", add, token_shapes},
    {"jitter", jitter, token_shapes},
    {"multiply", multiply, matmul_shapes},
    {"embed", embed, token_shapes},
    {"embed_backward", embed_backward, token_shapes},
    {"scale_tokens", scale_tokens, token_shapes},
    {"residual_norm", residual_norm, token_shapes},
    {"residual_norm_backward", residual_norm_backward, token_shapes},
    {"activate", activate, activation_shapes},
    {"activate_backward", activate_backward, activation_shapes},
    {"scatter_rows", scatter_rows, token_shapes},
    {0},
};
