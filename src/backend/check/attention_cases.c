/* attention_cases.c: the position bias, and attention in training. */
#include "backend/check/trial.h"

#include <math.h>

enum {
    CAUSAL = OWN_FLAG,
    CROSS = OWN_FLAG << 1,
    UNBIASED = OWN_FLAG << 2,
    RISING = OWN_FLAG << 3, /* The bias grows along the keys, so each tile outdoes the last. */
    SIDE_KEYS = OWN_FLAG << 4,
};

#define HEADS(number, size) .heads = (number), .cols = (size)
#define SELF(distance, rows, ...) \
    .max_distance = (distance), .count = (rows), .queries = {__VA_ARGS__}
#define ROWS(rows, ...) SELF(0, rows, __VA_ARGS__)
#define WINDOW(before, after) .window = {true, (before), (after)}
#define SIDE(block, ...) .block_size = (block), .side = {__VA_ARGS__}

/* clang-format off */
static const struct shape bias_shapes[] = {
    /* name            buckets */
    {"usual",              8, .heads =  2, .max_distance =   9, .flags = QUICK},
    {"full size",         32, .heads = 12, .max_distance = 128},
    {"odd",                5, .heads =  3, .max_distance =   1, .layout = UNALIGNED},
    {"one distance",       4, .heads =  1, .max_distance =   0},
    {"no heads",          32, .heads =  0, .max_distance =   4},
    {0},
};

/* `rows` counts further sequences, all empty, that follow the first. */
static const struct shape attention_shapes[] = {
    {"encoder",            HEADS(1,  64), SELF(  8, 1, 19),             .flags = QUICK | DROPOUT, .layout = STRIDED},
    {"decoder",            HEADS(2,  64), SELF(128, 3, 17, 0, 1),       .flags = QUICK | CAUSAL | DROPOUT | SPLIT},
    {"long encoder",       HEADS(1,  64), SELF(128, 2, 3, 139),         .flags = DROPOUT, .layout = STRIDED},
    {"long decoder",       HEADS(1,  64), SELF(128, 1, 134),            .flags = CAUSAL},
    {"short distances",    HEADS(1,  64), SELF(  5, 1, 200),            .flags = CAUSAL | DROPOUT},
    {"whole tiles",        HEADS(1,  64), SELF( 20, 2, 64, 128)},
    {"head size 128",      HEADS(2, 128), SELF( 16, 2, 70, 2),          .flags = DROPOUT | SPLIT, .layout = STRIDED},
    {"head size 256",      HEADS(1, 256), SELF(128, 2, 5, 67),          .flags = CAUSAL | DROPOUT},
    {"far tiles",          HEADS(1,  64), SELF(128, 1, 270),            .flags = DROPOUT},
    {"far, size 128",      HEADS(1, 128), SELF(100, 1, 200)},
    {"far, size 256",      HEADS(1, 256), SELF(128, 1, 165)},
    {"causal, size 128",   HEADS(1, 128), SELF(  1, 1, 131),            .flags = CAUSAL},
    {"rising scores",      HEADS(1,  64), SELF(128, 1, 135),            .flags = RISING},
    {"long distances",     HEADS(1,  64), SELF(131, 1, 140),            .flags = DROPOUT},
    {"head size 72",       HEADS(2,  72), SELF(  7, 2, 66, 3),          .flags = DROPOUT},
    {"head size 8",        HEADS(3,   8), SELF(  2, 5, 7, 0, 33, 1, 0), .flags = DROPOUT | SPLIT},
    {"long, head size 8",  HEADS(1,   8), SELF(128, 1, 277),            .flags = DROPOUT},
    {"head size 20",       HEADS(2,  20), SELF(  3, 2, 71, 9),          .flags = CAUSAL | DROPOUT, .layout = UNALIGNED},
    {"unaligned",          HEADS(1,  64), SELF(  4, 1, 18),             .layout = UNALIGNED},
    {"partly aligned",     HEADS(2,  64), SELF(  4, 1, 9),              .flags = CAUSAL, .layout = MIXED},
    {"one distance",       HEADS(1,   8), SELF(  0, 1, 6)},
    {"large scores",       HEADS(1,  64), SELF(  6, 1, 21),             .offset = 120},
    {"small scores",       HEADS(1,  64), SELF(  6, 1, 21),             .offset = -120, .flags = CAUSAL},
    {"small, head size 8", HEADS(1,   8), SELF(  6, 1, 21),             .offset = -120},
    {"only empty rows",    HEADS(2,  64), SELF(  4, 2, 0, 0),           .flags = DROPOUT},
    {"many empty rows",    HEADS(1,  64), SELF(  2, 3, 3, 2, 5),        .flags = DROPOUT, .rows = 65534},
    {"no rows",            HEADS(2,  64), SELF(  4, 0, 0),              .flags = DROPOUT},
    {"masked padding",     HEADS(1,  64), SELF(128, 4, 140, 0, 70, 0),  .keys = {9, 131, 70, 0}},
    {"no heads",           HEADS(0,  64), SELF(  4, 1, 5),              .flags = DROPOUT},

    {"cross",              HEADS(1,  64), .count = 1, .queries = {5},           .keys = {70},           .flags = CROSS | QUICK | DROPOUT},
    {"ragged cross",       HEADS(2,  64), .count = 4, .queries = {9, 0, 4, 66}, .keys = {133, 6, 0, 3}, .flags = CROSS | DROPOUT | SPLIT, .layout = STRIDED},
    {"odd cross",          HEADS(2,  20), .count = 4, .queries = {0, 35, 3, 1}, .keys = {4, 7, 0, 40},  .flags = CROSS | DROPOUT, .layout = UNALIGNED},
    {"cross, size 128",    HEADS(1, 128), .count = 2, .queries = {3, 17},       .keys = {65, 0},        .flags = CROSS},
    {"cross, size 256",    HEADS(1, 256), .count = 2, .queries = {0, 6},        .keys = {2, 35},        .flags = CROSS | DROPOUT},
    {"no queries at all",  HEADS(1,  64), .count = 2, .queries = {0, 0},        .keys = {3, 5},         .flags = CROSS},
    {"no keys at all",     HEADS(1,  64), .count = 2, .queries = {3, 5},        .keys = {0, 0},         .flags = CROSS | DROPOUT},

    {"window",             HEADS(1,  64), SELF( 20, 2, 150, 3), WINDOW(5, 37),                    .flags = DROPOUT},
    {"wide window",        HEADS(1,  64), ROWS(1, 170),         WINDOW(101, 0), .scale = 0.5,     .flags = UNBIASED},
    {"global tokens",      HEADS(1,  64), SELF(  2, 2, 89, 7),  WINDOW(3, 3), SIDE(16, 5, 0),     .flags = SIDE_KEYS | DROPOUT | QUICK, .layout = STRIDED},
    {"far global tokens",  HEADS(2,  64), SELF(128, 1, 35),     WINDOW(0, 0), SIDE(32, 165),      .flags = SIDE_KEYS},
    {"small blocks",       HEADS(2,   8), SELF(  9, 2, 2, 140), WINDOW(2, 2), SIDE(2, 1, 67),     .flags = SIDE_KEYS | DROPOUT | SPLIT, .key_heads = 1},
    {"causal, no bias",    HEADS(2,  64), ROWS(2, 67, 2),       .key_heads = 1, .cap = 2,         .flags = UNBIASED | CAUSAL | DROPOUT | QUICK},
    {"capped, size 128",   HEADS(4, 128), ROWS(1, 35),          .key_heads = 2, .cap = 50, .scale = 0.6, .flags = UNBIASED | DROPOUT | SPLIT},
    {"merged, size 256",   HEADS(2, 256), ROWS(3, 21, 0, 2),    WINDOW(6, 9), SIDE(0, 18, 3, 0),  .flags = UNBIASED | SIDE_KEYS | CAUSAL | DROPOUT, .key_heads = 1, .scale = 0.8},
    {"capped with a bias", HEADS(1,  20), SELF(  3, 1, 70),     .cap = 3, .scale = 1.5, SIDE(7, 9), .flags = SIDE_KEYS, .layout = UNALIGNED},
    {"out of the window",  HEADS(1,  64), .count = 2, .queries = {70, 2}, .keys = {3, 70}, WINDOW(1, 2), .flags = CROSS},
    {0},
};

/* clang-format on */

static tensor new_bias(struct trial *t, const struct shape *s) {
    t->workload.heads = s->heads;
    t->workload.max_distance = s->max_distance;
    if (trial_has(t, CROSS | UNBIASED)) return (tensor){0};
    return trial_dense(t, t->accum, s->heads, 2 * s->max_distance + 1);
}

static tensor random_bias(struct trial *t, const struct shape *s, double middle) {
    const tensor bias = new_bias(t, s);
    return bias.data ? trial_fill(t, bias, middle, 2) : bias;
}

/* What is added to the scores. */
static tensor score_bias(struct trial *t, const struct shape *s) {
    const tensor bias = random_bias(t, s, s->offset);
    for (int64_t head = 0; trial_has(t, RISING) && head < bias.rows; head++)
        for (int64_t i = 0; i < bias.cols; i++)
            trial_set(t, bias, head, i, (double)(i - s->max_distance) / 6);
    return bias;
}

static void spread_bias(struct trial *t, const struct shape *s) {
    const tensor bias = trial_output(t, "bias", EXACT, new_bias(t, s));
    const tensor table = trial_fill(t, trial_dense(t, t->accum, s->rows, s->heads), 0, 1);
    const int32_t *buckets = trial_integers(t, bias.cols, 0, s->rows);
    RUN(t, spread_bias, bias, table, buckets);
}

static void spread_bias_backward(struct trial *t, const struct shape *s) {
    const tensor d_bias = random_bias(t, s, 0);
    const tensor d_table = trial_fill(t, trial_dense(t, t->accum, s->rows, s->heads), 0, 1);
    trial_output(t, "d_table", ABSOLUTE, d_table);
    const int32_t *buckets = trial_integers(t, d_bias.cols, 0, s->rows);
    RUN(t, spread_bias_backward, d_table, d_bias, buckets);
}

static tensor new_heads(struct trial *t, const struct shape *s, int64_t tokens) {
    t->workload.head_size = s->cols;
    t->workload.width = (int64_t)s->heads * s->cols;
    return trial_view(t, t->compute, tokens, t->workload.width);
}

static tensor new_key_heads(struct trial *t, const struct shape *s, int64_t tokens) {
    return trial_view(t, t->compute, tokens,
                      (int64_t)(s->key_heads ? s->key_heads : s->heads) * s->cols);
}

/* Queries or keys whose scores have a deviation of 2, so that a few keys stand out. */
static tensor fill_heads(struct trial *t, const struct shape *s, tensor x) {
    return trial_fill(t, x, 0, pow(36.0 / s->cols, 0.25));
}

static struct sequences make_sequences(struct trial *t, const int *lengths) {
    const int32_t empty = t->shape->rows;
    struct sequences rows = {.count = empty + t->shape->count};
    int32_t *offsets, *indices;
    rows.offsets = trial_array(t, &offsets, rows.count + 1);
    rows.host_offsets = offsets;
    offsets[0] = 0;
    for (int32_t row = 0; row < rows.count; row++) {
        const int32_t length = row == 0 ? lengths[0] : row > empty ? lengths[row - empty] : 0;
        rows.tokens = offsets[row + 1] = offsets[row] + length;
        rows.longest = (int32_t)max_of(rows.longest, length);
    }
    rows.token_indices = trial_array(t, &indices, rows.tokens);
    for (int32_t row = 0; row < rows.count; row++) {
        const int32_t first = trial_draw(t, 1 << 20);
        for (int32_t i = offsets[row]; i < offsets[row + 1]; i++)
            indices[i] = first + i - offsets[row];
    }
    t->workload.sequences = rows.count;
    t->workload.tokens = max_of(t->workload.tokens, rows.tokens);
    t->workload.longest = max_of(t->workload.longest, rows.longest);
    return rows;
}

static struct side_keys make_side_keys(struct trial *t, const struct shape *s) {
    struct side_keys side = {.keys = make_sequences(t, s->side), .block_size = s->block_size};
    side.keys.token_indices = NULL;
    side.k = fill_heads(t, s, new_key_heads(t, s, side.keys.tokens));
    side.v = trial_fill(t, new_key_heads(t, s, side.keys.tokens), 0, 1);
    if (s->block_size) side.bias = score_bias(t, s);
    t->workload.has_side_keys = true;
    return side;
}

static struct attention run_forward(struct trial *t, const struct shape *s) {
    struct attention a = {.heads = s->heads,
                          .head_size = s->cols,
                          .first_head = trial_first(t),
                          .causal = trial_has(t, CAUSAL),
                          .dropout = trial_dropout(t),
                          .scale = s->scale,
                          .cap = s->cap,
                          .key_heads = s->key_heads,
                          .window = s->window};
    a.queries = make_sequences(t, s->queries);
    a.keys = trial_has(t, CROSS) || s->keys[0] ? make_sequences(t, s->keys) : a.queries;
    a.q = fill_heads(t, s, new_heads(t, s, a.queries.tokens));
    a.k = fill_heads(t, s, new_key_heads(t, s, a.keys.tokens));
    a.v = trial_fill(t, new_key_heads(t, s, a.keys.tokens), 0, 1);
    a.bias = score_bias(t, s);
    if (trial_has(t, SIDE_KEYS)) a.side = make_side_keys(t, s);
    a.out = trial_output(t, "out", NARROW, new_heads(t, s, a.queries.tokens));
    a.lse = trial_dense(t, t->accum, s->heads, a.queries.tokens);
    trial_output(t, "lse", UNSPECIFIED, a.lse);
    RUN(t, attend, &a);
    return a;
}

static void attend(struct trial *t, const struct shape *s) { run_forward(t, s); }

static void attend_backward(struct trial *t, const struct shape *s) {
    const struct attention a = run_forward(t, s);
    struct attention_grads g = {.d_bias = random_bias(t, s, 0)};
    if (g.d_bias.data) trial_output(t, "d_bias", NARROW, g.d_bias);
    g.d_out = trial_fill(t, new_heads(t, s, a.q.rows), 0, 1);
    g.d_q = trial_output(t, "d_q", NARROW, new_heads(t, s, a.q.rows));
    g.d_k = trial_output(t, "d_k", NARROW, new_key_heads(t, s, a.k.rows));
    g.d_v = trial_output(t, "d_v", NARROW, new_key_heads(t, s, a.v.rows));
    if (trial_has(t, SIDE_KEYS)) {
        g.d_side_k = trial_output(t, "d_side_k", NARROW, new_key_heads(t, s, a.side.k.rows));
        g.d_side_v = trial_output(t, "d_side_v", NARROW, new_key_heads(t, s, a.side.v.rows));
    }
    if (s->block_size) g.d_side_bias = trial_output(t, "d_side_bias", NARROW, random_bias(t, s, 0));
    RUN(t, attend_backward, &g, &a);
}

const struct op_cases attention_cases[] = {
    {"spread_bias", spread_bias, bias_shapes},
    {"spread_bias_backward", spread_bias_backward, bias_shapes},
    {"attend", attend, attention_shapes},
    {"attend_backward", attend_backward, attention_shapes},
    {0},
};
