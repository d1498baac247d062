/* optimizer_cases.c: the ops over lists of parameters. */
#include "backend/check/trial.h"

#include "base/auto.h"
#include "base/memory.h"

enum {
    RAGGED = OWN_FLAG, /* Sides are drawn from 0 up to those of the case. */
    TINY_GRADIENTS = OWN_FLAG << 1,
    ZERO_GRADIENTS = OWN_FLAG << 2,
    UNSCALED = OWN_FLAG << 3,
    ANYWHERE = OWN_FLAG << 4,  /* Shards may touch any edge of the parameter, or none. */
    ONLY_SUMS = OWN_FLAG << 5, /* Too large to repeat for the other ops. */
};

/* Even entries of a list are factored under Adafactor. */
/* clang-format off */
static const struct shape update_shapes[] = {
    {"usual",              8,   16, .count =   2, .flags = QUICK},
    {"odd",                7,   13, .count =   4, .layout = UNALIGNED, .flags = UNSCALED},
    {"shards",             5,   24, .count =   4, .flags = SPLIT},
    {"large",            131,  264, .count =   2, .flags = SPLIT},
    {"long rows",          2, 4501, .count =   2, .layout = MIXED},
    {"long columns",    1100,    3, .count =   1},
    {"four tiles",       259,  520, .count =   1, .flags = ONLY_SUMS | SPLIT},
    {"rounds of rows", 44300,    1, .count =   1, .flags = ONLY_SUMS},
    {"rounds of columns",  1, 88700, .count =  1, .flags = ONLY_SUMS},
    {"a long list",        3,    6, .count = 103, .layout = MIXED, .flags = RAGGED | SPLIT},
    {"tiny gradients",     4,    8, .count =   2, .flags = TINY_GRADIENTS},
    {"zero gradients",     4,    8, .count =   2, .flags = ZERO_GRADIENTS},
    {"no rows here",       0,    8, .count =   2, .flags = SPLIT},
    {"no columns here",    4,    0, .count =   2, .flags = SPLIT},
    {"any ranges",         3,   16, .count =  40, .flags = RAGGED | ANYWHERE},
    {"nothing here",       0,    0, .count =   8, .flags = ANYWHERE},
    {"an empty list",      4,    8, .count =   0},
    {0},
};
/* clang-format on */

enum stage { SUM_SQUARES, ADAMW, ADAFACTOR_SUMS, ADAFACTOR_MOMENTS, ADAFACTOR_STEP };

static double gradient_size(const struct trial *t) {
    /* A product of two moments of tiny gradients would underflow in fp32. */
    return trial_has(t, ZERO_GRADIENTS) ? 0 : trial_has(t, TINY_GRADIENTS) ? 1e-13 : 1;
}

static tensor like_gradient(struct trial *t, enum dtype type, const struct update *u) {
    return trial_dense(t, type, u->grad.rows, u->grad.cols);
}

/* Sums of `terms` squared gradients. They are an output if `name` is given. */
static tensor make_moment(struct trial *t, const char *name, int64_t rows, int64_t cols,
                          int64_t terms) {
    const double size = gradient_size(t), middle = (double)terms * (size * size + ADAFACTOR_FLOOR);
    const tensor moment = trial_fill(t, trial_dense(t, t->accum, rows, cols), middle, middle / 2);
    return name ? trial_output(t, name, RELATIVE, moment) : moment;
}

static void add_weights(struct trial *t, struct update *u, bool changed, bool with_copy) {
    u->master = trial_fill(t, like_gradient(t, t->accum, u), 0, 1);
    if (changed) trial_output(t, "master", ABSOLUTE, u->master);
    if (with_copy) u->value = like_gradient(t, t->compute, u);
    if (with_copy && changed) trial_output(t, "value", ABSOLUTE, u->value);
}

static void add_factors(struct trial *t, struct update *u, enum stage stage, int64_t rows,
                        int64_t cols) {
    const bool sums = stage == ADAFACTOR_SUMS, moves = stage == ADAFACTOR_MOMENTS;
    u->row = make_moment(t, moves ? "row" : NULL, 1, rows, 1);
    u->column = make_moment(t, moves ? "column" : NULL, 1, cols, 1);
    u->row_sums = make_moment(t, sums ? "row_sums" : NULL, 1, rows, cols);
    u->column_sums = make_moment(t, sums ? "column_sums" : NULL, 1, cols, rows);
}

/* A side of a whole parameter, and where a shard's `count` rows or columns begin in it. */
static struct range place_shard(struct trial *t, int64_t count, int64_t before, int64_t after) {
    if (trial_has(t, ANYWHERE)) {
        before = (int64_t)4 * trial_draw(t, 3);
        after = trial_draw(t, 2) + (before + count == 0);
    } else if (!trial_has(t, SPLIT)) {
        before = after = 0;
    }
    return (struct range){before, before + count + after};
}

static struct update make_update(struct trial *t, const struct shape *s, enum stage stage,
                                 int index) {
    const bool ragged = trial_has(t, RAGGED);
    const int64_t rows = ragged ? trial_draw(t, s->rows + 1) : s->rows;
    const int64_t cols = ragged ? trial_draw(t, s->cols + 1) : s->cols;
    const struct range down = place_shard(t, rows, 2, 3), across = place_shard(t, cols, 3, 1);
    const int64_t whole_rows = down.count, whole_cols = across.count;
    struct update u = {.first_row = down.first,
                       .first_col = across.first,
                       .whole_count = whole_rows * whole_cols,
                       .decays = index % 3 != 1};
    t->workload.width = max_of(t->workload.width, max_of(whole_rows, whole_cols));
    u.grad = trial_fill(t, trial_dense(t, t->accum, rows, cols), 0, gradient_size(t));
    if (stage == SUM_SQUARES) return u;

    add_weights(t, &u, stage == ADAMW || stage == ADAFACTOR_STEP, index % 4 == 0 || index % 4 == 3);
    if (stage == ADAMW) {
        u.m = trial_fill(t, like_gradient(t, t->accum, &u), 0, gradient_size(t));
        trial_output(t, "m", ABSOLUTE, u.m);
    }
    if (stage != ADAMW && index % 2 == 0)
        add_factors(t, &u, stage, whole_rows, whole_cols);
    else
        u.v = make_moment(t, stage == ADAMW || stage == ADAFACTOR_MOMENTS ? "v" : NULL, rows, cols,
                          1);
    if (tensor_is_empty(u.grad)) /* Such a shard need not have an address. */
        u.master.data = u.value.data = u.grad.data = u.m.data = u.v.data = NULL;
    return u;
}

static tensor new_squares(struct trial *t, int count) {
    return trial_output(t, "squares", RELATIVE, trial_view(t, DTYPE_F64, 1, count));
}

/* Root mean squares on both sides of the clip at 1, and of the least scale. */
static tensor whole_squares(struct trial *t, const struct update *updates, int count) {
    const tensor squares = trial_view(t, DTYPE_F64, 2, count);
    for (int i = 0; i < count; i++) {
        const double elements = (double)updates[i].whole_count;
        trial_set(t, squares, 0, i, elements * (i % 3 == 1 ? 0.5 : 3));
        trial_set(t, squares, 1, i, elements * (i % 4 == 2 ? 1e-9 : 0.4));
    }
    return trial_output(t, "squares", ABSOLUTE, squares);
}

static void run_sum_squares(struct trial *t, const struct update *updates, int count) {
    AUTO_FREE tensor *tensors = memory_new((size_t)count, sizeof *tensors);
    for (int i = 0; i < count; i++) tensors[i] = updates[i].grad;
    const tensor squares = new_squares(t, count);
    RUN(t, sum_squares, squares, tensors, count);
}

static void run_stage(struct trial *t, const struct shape *s, enum stage stage) {
    const struct update_rule rule = {.grad_scale = 0.6,
                                     .learning_rate = 0.3,
                                     .weight_decay = 0.2,
                                     .beta1 = 0.8,
                                     .beta2 = 0.9,
                                     .epsilon = 1e-3,
                                     .correction1 = 0.49,
                                     .correction2 = 0.27,
                                     .scale_by_parameter = !trial_has(t, UNSCALED)};
    const int count = trial_has(t, ONLY_SUMS) && stage != ADAFACTOR_SUMS ? 0 : s->count;
    AUTO_FREE struct update *updates = memory_new((size_t)count, sizeof *updates);
    for (int i = 0; i < count; i++) updates[i] = make_update(t, s, stage, i);
    tensor squares;
    switch (stage) {
    case SUM_SQUARES: run_sum_squares(t, updates, count); break;
    case ADAMW: RUN(t, adamw, updates, count, &rule); break;
    case ADAFACTOR_SUMS:
        squares = new_squares(t, count);
        RUN(t, adafactor_sums, squares, updates, count);
        break;
    case ADAFACTOR_MOMENTS:
        squares = new_squares(t, count);
        RUN(t, adafactor_moments, squares, updates, count, &rule);
        break;
    case ADAFACTOR_STEP:
        squares = whole_squares(t, updates, count);
        RUN(t, adafactor_step, updates, count, &rule, squares);
    }
}

static void sum_squares(struct trial *t, const struct shape *s) { run_stage(t, s, SUM_SQUARES); }
static void adamw(struct trial *t, const struct shape *s) { run_stage(t, s, ADAMW); }
static void sums(struct trial *t, const struct shape *s) { run_stage(t, s, ADAFACTOR_SUMS); }
static void moments(struct trial *t, const struct shape *s) { run_stage(t, s, ADAFACTOR_MOMENTS); }
static void step(struct trial *t, const struct shape *s) { run_stage(t, s, ADAFACTOR_STEP); }

const struct op_cases optimizer_cases[] = {
    {"sum_squares", sum_squares, update_shapes}, {"adamw", adamw, update_shapes},
    {"adafactor_sums", sums, update_shapes},     {"adafactor_moments", moments, update_shapes},
    {"adafactor_step", step, update_shapes},     {0},
};
