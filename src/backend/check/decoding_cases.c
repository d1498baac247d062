/* decoding_cases.c: attention over the KV cache, and the other ops of a token step. */
#include "backend/check/trial.h"

#include <math.h>

enum {
    OWN = OWN_FLAG,
    SOURCE = OWN_FLAG << 1,
    LINKED = OWN_FLAG << 2,
    APPENDS = OWN_FLAG << 3,
    RISING = OWN_FLAG << 4, /* The bias grows along the keys, so each tile outdoes the last. */
    CAPPED = OWN_FLAG << 5, /* And scaled. */
    GROUPED = OWN_FLAG << 6,
    ABSORBED = OWN_FLAG << 7, /* One key head, which is the value too. */
    TRANSPOSED = OWN_FLAG << 8,
};

#define HEADS(number, size) .heads = (number), .cols = (size)
#define KEYS(rows, ...) .count = (rows), .keys = {__VA_ARGS__}
#define BEAMS(...) .queries = {__VA_ARGS__}
#define KEY_HEADS(number) .rows = (number)
#define WINDOW(keys) .inner = (keys)

/* Each of `count` rows has that many keys, and one query or that many beams. */
/* clang-format off */
static const struct shape cached_shapes[] = {
    {"usual",            HEADS(2,  64), KEYS(2, 7, 1),            .max_distance =   4, .flags = OWN | APPENDS | LINKED | QUICK},
    {"shared pasts",     HEADS(3,  64), KEYS(5, 9, 9, 2, 33, 17), .max_distance = 128, .flags = OWN | LINKED, .layout = STRIDED},
    {"long",             HEADS(1,  64), KEYS(2, 300, 131),        .max_distance = 128, .flags = OWN | APPENDS},
    {"head size 8",      HEADS(5,   8), KEYS(2, 3, 40),           .max_distance =   2, .flags = OWN | LINKED},
    {"head size 20",     HEADS(2,  20), KEYS(3, 5, 66, 1),        .max_distance =   7, .flags = OWN | APPENDS, .layout = UNALIGNED},
    {"head size 256",    HEADS(1, 256), KEYS(1, 37),              .max_distance =  16, .flags = OWN},
    {"head size 264",    HEADS(2, 264), KEYS(2, 21, 2),           .max_distance =   5, .flags = OWN | APPENDS},
    {"rising scores",    HEADS(1,  64), KEYS(1, 150),             .max_distance = 128, .flags = OWN | RISING},
    {"small scores",     HEADS(1,  64), KEYS(1, 11),              .max_distance =   3, .flags = OWN, .offset = -120},
    {"no queries",       HEADS(2,  64), KEYS(0, 0),               .max_distance =   4, .flags = OWN},
    {"no heads",         HEADS(0,  64), KEYS(1, 3),               .max_distance =   4, .flags = OWN},
    {"window",           HEADS(2,  64), KEYS(4, 90, 5, 6, 4),     .max_distance =   9, .flags = OWN | LINKED, WINDOW(5)},
    {"no bias",          HEADS(4, 256), KEYS(2, 27, 2),           KEY_HEADS(2), WINDOW(20), .flags = OWN | APPENDS | CAPPED},
    {"six heads a key",  HEADS(6,  16), KEYS(2, 9, 3),            KEY_HEADS(1), .max_distance = 4, .flags = OWN | APPENDS | LINKED},

    {"cross",            HEADS(2,  64), KEYS(3, 140, 1, 32),      .flags = SOURCE, .layout = STRIDED},
    {"cross, size 128",  HEADS(2, 128), KEYS(2, 12, 35),          .flags = SOURCE, .layout = MIXED},
    {"beams",            HEADS(2,  64), KEYS(2, 19, 3),           BEAMS(4, 1),       .flags = SOURCE | GROUPED | QUICK},
    {"many beams",       HEADS(1,  64), KEYS(4, 70, 1, 9, 2),     BEAMS(7, 0, 2, 0), .flags = SOURCE | GROUPED, .layout = STRIDED},
    {"unaligned beams",  HEADS(2,  20), KEYS(2, 35, 4),           BEAMS(2, 3),       .flags = SOURCE | GROUPED, .layout = UNALIGNED},
    {"beams, key heads", HEADS(6,  32), KEYS(2, 21, 4),           BEAMS(3, 1), KEY_HEADS(2), .flags = SOURCE | GROUPED | CAPPED},
    {"past and source",  HEADS(4,  64), KEYS(3, 30, 1, 6),        BEAMS(2, 1, 2), KEY_HEADS(1), WINDOW(4),
     .flags = OWN | SOURCE | GROUPED | APPENDS | LINKED | CAPPED},
    {"both, with bias",  HEADS(2,  20), KEYS(2, 5, 40),           .max_distance = 6, .flags = OWN | SOURCE, .layout = UNALIGNED},

    {"absorbed",         HEADS(2,  512), KEYS(1, 18),             KEY_HEADS(1), .flags = SOURCE | ABSORBED | QUICK},
    {"absorbed, 768",    HEADS(12, 768), KEYS(3, 70, 1, 16),      KEY_HEADS(1), .flags = SOURCE | ABSORBED, .layout = STRIDED},
    {"absorbed, 1024",   HEADS(16, 1024), KEYS(1, 35),            KEY_HEADS(1), .flags = SOURCE | ABSORBED | CAPPED},
    {"absorbed, 19",     HEADS(19, 64),  KEYS(3, 130, 2, 64),     KEY_HEADS(1), .flags = SOURCE | ABSORBED},
    {"unaligned, 512",   HEADS(2,  512), KEYS(1, 3),              KEY_HEADS(1), .flags = SOURCE | ABSORBED, .layout = UNALIGNED},
    {0},
};

/* The columns and the inner size are those of one head. */
static const struct shape product_shapes[] = {
    {"widening",  .rows = 3, .cols = 24, .inner =  8, .heads = 3, .flags = QUICK},
    {"narrowing", .rows = 5, .cols =  8, .inner = 40, .heads = 2, .flags = QUICK | TRANSPOSED, .layout = STRIDED},
    {"odd",       .rows = 1, .cols =  5, .inner =  3, .heads = 4, .layout = UNALIGNED},
    {"no rows",   .rows = 0, .cols =  8, .inner =  8, .heads = 2},
    {0},
};
/* clang-format on */

static int32_t beams_of(const struct trial *t, int row) {
    return trial_has(t, GROUPED) ? t->shape->queries[row] : 1;
}

/* Queries or keys whose scores have a deviation of 2, so that a few keys stand out. */
static tensor random_heads(struct trial *t, int64_t rows, int64_t heads) {
    const int size = t->shape->cols;
    return trial_fill(t, trial_view(t, t->compute, rows, heads * size), 0, pow(36.0 / size, 0.25));
}

/* The queries' lists overlap, unless the op writes to them. A source is longer than a past. */
static struct cached_keys random_keys(struct trial *t, const struct cached_attention *a, bool own) {
    enum { SLACK = 6 };
    const bool appends = own && trial_has(t, APPENDS);
    const int extra = !own && trial_has(t, OWN) ? 3 : 0;
    struct cached_keys keys = {.lookup.longest = 1};
    int32_t *starts, *lengths, rows = 1;
    keys.lookup.starts = trial_array(t, &starts, a->q.rows);
    keys.lookup.lengths = trial_array(t, &lengths, a->q.rows);
    for (int row = 0; row < t->shape->count; row++) {
        const int32_t length = t->shape->keys[row] + extra, shared = trial_draw(t, SLACK);
        for (int32_t beam = 0; beam < beams_of(t, row); beam++) {
            *starts = appends ? rows : shared;
            rows = (int32_t)max_of(rows, *starts++ + length);
            *lengths++ = length;
        }
        keys.lookup.longest = (int32_t)max_of(keys.lookup.longest, length);
    }
    if (own && trial_has(t, LINKED)) keys.lookup.block_table = trial_distinct(t, rows, rows);
    keys.k = random_heads(t, rows, cached_key_heads(a));
    keys.v = trial_has(t, ABSORBED) ? keys.k : trial_random(t, t->compute, rows, keys.k.cols);
    t->workload.longest = max_of(t->workload.longest, keys.lookup.longest);
    return keys;
}

static struct query_groups make_groups(struct trial *t) {
    struct query_groups groups = {.count = t->shape->count};
    int32_t *offsets;
    groups.offsets = trial_array(t, &offsets, groups.count + 1);
    offsets[0] = 0;
    for (int row = 0; row < groups.count; row++) {
        offsets[row + 1] = offsets[row] + beams_of(t, row);
        groups.largest = (int32_t)max_of(groups.largest, beams_of(t, row));
    }
    return groups;
}

static tensor random_bias(struct trial *t, const struct shape *s) {
    const tensor bias = trial_dense(t, t->accum, s->heads, 2 * s->max_distance + 1);
    trial_fill(t, bias, s->offset, 2);
    for (int64_t head = 0; trial_has(t, RISING) && head < bias.rows; head++)
        for (int64_t i = 0; i < bias.cols; i++)
            trial_set(t, bias, head, i, (double)(i - s->max_distance) / 6);
    return bias;
}

static void attend_cached(struct trial *t, const struct shape *s) {
    struct cached_attention a = {
        .heads = s->heads, .key_heads = s->rows, .head_size = s->cols, .window = s->inner};
    int64_t queries = 0;
    for (int row = 0; row < s->count; row++) queries += beams_of(t, row);
    a.q = random_heads(t, queries, s->heads);
    if (trial_has(t, OWN)) a.own = random_keys(t, &a, true);
    if (trial_has(t, SOURCE)) a.source = random_keys(t, &a, false);
    if (trial_has(t, GROUPED)) a.groups = make_groups(t);
    if (trial_has(t, CAPPED)) a.scale = 0.75, a.cap = 2;
    if (s->max_distance) a.bias = random_bias(t, s);
    if (trial_has(t, APPENDS)) {
        a.new_k = random_heads(t, queries, cached_key_heads(&a));
        a.new_v = trial_random(t, t->compute, queries, a.new_k.cols);
        trial_output(t, "k", EXACT, a.own.k);
        trial_output(t, "v", EXACT, a.own.v);
    }
    a.out = trial_output(t, "out", NARROW, trial_view(t, t->compute, queries, a.q.cols));
    t->workload.tokens = t->workload.sequences = queries;
    t->workload.heads = s->heads;
    t->workload.cached_head_size = s->cols;
    t->workload.max_distance = s->max_distance;
    t->workload.width = a.q.cols;
    RUN(t, attend_cached, &a);
}

static struct matmul random_product(struct trial *t, const struct shape *s, enum dtype result) {
    const int64_t cols = (int64_t)s->heads * s->cols, inner = (int64_t)s->heads * s->inner;
    struct matmul product = {.transpose_b = trial_has(t, TRANSPOSED), .alpha = 0.5};
    product.a = trial_random(t, t->compute, s->rows, inner);
    product.b = product.transpose_b ? trial_random(t, t->compute, cols, s->inner)
                                    : trial_random(t, t->compute, inner, s->cols);
    product.c = trial_output(t, "c", NARROW, trial_view(t, result, s->rows, cols));
    t->workload.tokens = s->rows;
    t->workload.width = max_of(cols, inner);
    return product;
}

static void multiply_heads(struct trial *t, const struct shape *s) {
    const struct matmul product = random_product(t, s, t->compute);
    RUN(t, multiply_heads, &product, s->heads);
}

struct replayed {
    struct trial *trial;
    struct matmul product;
    tensor sum;
};

static void add_product(void *context) {
    const struct replayed *r = context;
    RUN(r->trial, multiply_heads, &r->product, r->trial->shape->heads);
    RUN(r->trial, add, r->sum, r->product.c, (struct mask){0});
}

/* A GPU runs the ops, then captures them, and then replays them. */
static void replay(struct trial *t, const struct shape *s) {
    struct replayed replayed = {t, .product = random_product(t, s, t->accum)};
    replayed.sum =
        trial_output(t, "sum", NARROW, trial_random(t, t->accum, s->rows, replayed.product.c.cols));
    struct graph graph = {0};
    for (int run = 0; run < 3; run++) RUN(t, replay, &graph, add_product, &replayed);
}

const struct op_cases decoding_cases[] = {
    {"attend_cached", attend_cached, cached_shapes},
    {"multiply_heads", multiply_heads, product_shapes},
    {"replay", replay, product_shapes},
    {0},
};
