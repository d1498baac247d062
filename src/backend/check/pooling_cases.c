/* pooling_cases.c: a vector for each sequence, and the functions of such vectors. */
#include "backend/check/trial.h"

/* clang-format off */
static const struct shape pooling_shapes[] = {
    /* name       sequences width longest */
    {"usual",             4,   64,    9, ALIGNED, .flags = QUICK},
    {"odd",               5,   37,    6, UNALIGNED, .flags = 0},
    {"wide",              2,  300,    4, STRIDED, .flags = 0},
    {"long",              2,    3,  700, MIXED, .flags = 0},
    {"no sequences",      0,    8,    1, ALIGNED, .flags = 0},
    {0},
};
/* clang-format on */

/* The second sequence has no position that counts, and a padding row follows the last. */
static struct pooled_sequences make_sequences(struct trial *t, const struct shape *s) {
    struct pooled_sequences p = {0};
    int32_t *offsets, *ranges, tokens = 0;
    p.offsets = trial_array(t, &offsets, s->rows);
    p.ranges = trial_array(t, &ranges, 2 * (int64_t)s->rows);
    for (int64_t row = 0; row < s->rows; row++) {
        const int32_t length = row == 0 ? s->inner : 1 + trial_draw(t, s->inner);
        const int32_t first = trial_draw(t, divide_up(length, 3));
        offsets[row] = tokens;
        ranges[2 * row] = first;
        ranges[2 * row + 1] = row == 1 ? 0 : length - first - trial_draw(t, divide_up(length, 3));
        tokens += length;
    }
    p.x = trial_random(t, t->compute, tokens + 2, s->cols);
    return p;
}

static void pool(struct trial *t, const struct shape *s) {
    struct pooled_sequences p = make_sequences(t, s);
    for (p.mode = 0; p.mode < POOLING_COUNT; p.mode++) {
        const tensor y = trial_output(t, "y", ABSOLUTE, trial_view(t, t->accum, s->rows, s->cols));
        RUN(t, pool, y, &p);
    }
}

static void pool_backward(struct trial *t, const struct shape *s) {
    struct pooled_sequences p = make_sequences(t, s);
    const tensor d_y = trial_random(t, t->accum, s->rows, s->cols);
    for (p.mode = 0; p.mode < POOLING_COUNT; p.mode++) {
        const tensor d_x = trial_random(t, t->accum, p.x.rows, s->cols);
        trial_added_to(t, "d_x", d_x);
        RUN(t, pool_backward, d_x, d_y, &p);
    }
}

static struct vector_map make_map(struct trial *t, const struct shape *s,
                                  enum vector_function function) {
    struct vector_map map = {trial_random(t, t->accum, s->rows, s->cols), .function = function};
    if (function != VECTOR_NORMALIZE) map.bias = trial_random(t, t->accum, 1, s->cols);
    return map;
}

static void map_vectors(struct trial *t, const struct shape *s) {
    for (enum vector_function f = 0; f <= VECTOR_NORMALIZE; f++) {
        const struct vector_map map = make_map(t, s, f);
        for (int64_t c = 0; s->rows && c < s->cols; c++) trial_set(t, map.x, 0, c, 0);
        const tensor y = trial_output(t, "y", ABSOLUTE, trial_view(t, t->accum, s->rows, s->cols));
        RUN(t, map_vectors, y, &map);
    }
}

static void map_vectors_backward(struct trial *t, const struct shape *s) {
    for (enum vector_function f = 0; f <= VECTOR_NORMALIZE; f++) {
        const struct vector_map map = make_map(t, s, f);
        const tensor d =
            trial_output(t, "d", ABSOLUTE, trial_random(t, t->accum, s->rows, s->cols));
        const tensor d_bias = trial_random(t, t->accum, map.bias.rows, s->cols);
        trial_added_to(t, "d_bias", d_bias);
        RUN(t, map_vectors_backward, d, d_bias, &map);
    }
}

const struct op_cases pooling_cases[] = {
    {"pool", pool, pooling_shapes},
    {"pool_backward", pool_backward, pooling_shapes},
    {"map_vectors", map_vectors, pooling_shapes},
    {"map_vectors_backward", map_vectors_backward, pooling_shapes},
    {0},
};
