/* head_cases.c: RMSNorm in place, and rotary positions. */
#include "backend/check/trial.h"

enum { IN_ACCUM = OWN_FLAG, FROZEN = OWN_FLAG << 1, DECODING = OWN_FLAG << 2 };

/* clang-format off */
static const struct shape norm_shapes[] = {
    /* name              tokens width */
    {"usual",                 5,   64, .heads = 1, .flags = QUICK},
    {"heads",                 6,   16, .heads = 3, .layout = STRIDED},
    {"odd heads",             4,   12, .heads = 2, .layout = ALIGNED},
    {"odd",                   3,   37, .heads = 2, .layout = UNALIGNED},
    {"in accum",              5,   40, .heads = 1, .layout = MIXED, .flags = IN_ACCUM},
    {"frozen",                4,   24, .heads = 2, .flags = FROZEN},
    {"wide",                  2, 2312, .heads = 1},
    {"many tokens",         601,    8, .heads = 2},
    {"no tokens",             0,   16, .heads = 2},
    {0},
};

static const struct shape rotation_shapes[] = {
    /* name              tokens head size */
    {"usual",                 9,   64, .heads = 2, .count = 2, .queries = {5, 4}, .flags = QUICK},
    {"empty sequences",      40,    6, .heads = 3, .count = 5, .queries = {0, 33, 0, 7, 0},
     .layout = UNALIGNED},
    {"wide heads",            3,  600, .heads = 1, .count = 1, .queries = {3}, .layout = STRIDED},
    {"decoding far on",       7,   32, .heads = 3, .layout = STRIDED, .flags = DECODING},
    {"no tokens",             0,   16, .heads = 2},
    {0},
};
/* clang-format on */

static struct rms_norm make_norm(struct trial *t, const struct shape *s) {
    const int64_t cols = (int64_t)s->heads * s->cols;
    t->workload = (struct workload){.tokens = s->rows, .width = cols};
    struct rms_norm n = {.scale_offset = 1, .epsilon = 0.01};
    n.x = trial_random(t, trial_has(t, IN_ACCUM) ? t->accum : t->compute, s->rows, cols);
    n.scale = trial_fill(t, trial_view(t, t->accum, 1, s->cols), 0, 0.5);
    return n;
}

static void make_saved(struct trial *t, const struct shape *s, struct rms_norm *n) {
    n->input = trial_view(t, trial_has(t, IN_ACCUM) ? t->accum : t->compute, s->rows, n->x.cols);
    n->inverse_rms = trial_dense(t, t->accum, s->rows, s->heads);
}

static void rms_norm(struct trial *t, const struct shape *s) {
    struct rms_norm n = make_norm(t, s);
    trial_output(t, "x", ABSOLUTE, n.x);
    if (!trial_has(t, FROZEN)) {
        make_saved(t, s, &n);
        trial_output(t, "input", EXACT, n.input);
        trial_output(t, "inverse_rms", RELATIVE, n.inverse_rms);
    }
    RUN(t, rms_norm, &n);
}

static void rms_norm_backward(struct trial *t, const struct shape *s) {
    struct rms_norm n = make_norm(t, s);
    make_saved(t, s, &n);
    trial_fill(t, n.input, 0, 1);
    trial_fill(t, n.inverse_rms, 1.7, 0.3);
    const tensor d_x = trial_random(t, t->compute, s->rows, n.x.cols);
    trial_output(t, "d_x", ABSOLUTE, d_x);
    const tensor d_scale =
        trial_has(t, FROZEN)
            ? (tensor){0}
            : trial_output(t, "d_scale", ABSOLUTE, trial_random(t, t->accum, 1, s->cols));
    RUN(t, rms_norm_backward, d_x, d_scale, &n);
}

static void rotate(struct trial *t, const struct shape *s) {
    struct rotation r = {.head_size = s->cols, .base = 1e4, .rate = s->heads % 2 ? 1 : -0.125};
    r.x = trial_random(t, t->compute, s->rows, (int64_t)s->heads * s->cols);
    trial_output(t, "x", ABSOLUTE, r.x);
    int32_t *offsets;
    r.sequences =
        (struct sequences){s->count, s->rows, .offsets = trial_array(t, &offsets, s->count + 1)};
    offsets[0] = 0;
    for (int i = 0; i < s->count; i++) offsets[i + 1] = offsets[i] + s->queries[i];
    if (trial_has(t, DECODING)) r.lengths = trial_integers(t, s->rows, 1, 1 << 17);
    RUN(t, rotate, &r);
}

const struct op_cases head_cases[] = {
    {"rms_norm", rms_norm, norm_shapes},
    {"rms_norm_backward", rms_norm_backward, norm_shapes},
    {"rotate", rotate, rotation_shapes},
    {0},
};
