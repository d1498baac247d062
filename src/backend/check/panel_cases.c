/* panel_cases.c: ops on packed weights, against the reference's on plain ones. The values are whole
 * multiples of a scale that differs by row and block, so that even int8 holds them exactly. */
#include "backend/check/trial.h"
#include "backend/panels.h"

#include <math.h>

enum {
    TO_ACCUM = OWN_FLAG,
    ACCUMULATE = OWN_FLAG << 1,
    WIDE = OWN_FLAG << 2,
    CAPPED = OWN_FLAG << 3
};

/* clang-format off */
static const struct shape shapes[] = {
    /* name                 m    n    k */
    {"one row",             1, 131, 272, ALIGNED,   .flags = QUICK},
    {"every tile",         11,  64, 128, STRIDED,   .flags = TO_ACCUM},
    {"odd",                 7,  19,  35, UNALIGNED, .flags = SPLIT},
    {"added",               5,  70, 257, MIXED,     .flags = ACCUMULATE},
    {"several groups",    199, 130,  40, ALIGNED,   .flags = TO_ACCUM | ACCUMULATE},
    {"a long sum",         17,  65, 700, STRIDED,   .flags = SPLIT},
    {"kept in fp32",        9,   8, 150, ALIGNED,   .flags = WIDE | TO_ACCUM},
    {"no rows",             0,   8,   8, ALIGNED,   .flags = 0},
    {"an empty sum",        4,   9,   0, ALIGNED,   .flags = 0},
    {0},
};

static const struct shape head_shapes[] = {
    /* name                 m    n    k */
    {"one row",             1, 128, 200, ALIGNED,   .flags = QUICK, .heads = 2},
    {"several groups",    103, 192, 131, STRIDED,   .flags = SPLIT, .heads = 3},
    {"two panels each",     7, 256, 300, UNALIGNED, .flags = SPLIT, .heads = 2},
    {"no rows",             0,  64,   8, ALIGNED,   .flags = 0,     .heads = 1},
    {0},
};

static const struct shape picking_shapes[] = {
    /* name          queries vocabulary width */
    {"greedy",              1, 1100,  24, ALIGNED,   .flags = QUICK, .count = 1},
    {"beams",             101, 1700,  16, STRIDED,   .flags = SPLIT, .count = 8},
    {"many ties",           5, 2100,   1, ALIGNED,   .flags = SPLIT, .count = MOST_FUSED_PICKS},
    {"too few logits",      3,    9, 130, UNALIGNED, .flags = CAPPED, .count = 8},
    {0},
};
/* clang-format on */

static tensor whole_multiples(struct trial *t, enum dtype type, int64_t rows, int64_t cols) {
    const tensor x = trial_view(t, type, rows, cols);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t first = 0; first < cols; first += INT8_BLOCK_COLS) {
            const int64_t count = min_of(INT8_BLOCK_COLS, cols - first);
            const int exponent = -7 - trial_draw(t, 3);
            const int extreme = trial_draw(t, 2) ? 127 : -127;
            /* Neighbouring extremes would saturate a careless sum of pairs. */
            for (int64_t i = 0; i < count; i++)
                trial_set(t, x, row, first + i,
                          ldexp(i < 4 ? extreme : trial_draw(t, 255) - 127, exponent));
        }
    return x;
}

/* Packs in two calls, as a fused weight is loaded. Comes after the case's other tensors. */
static tensor packed_weights(struct trial *t, const struct shape *s) {
    const tensor plain = whole_multiples(t, t->accum, s->cols, s->inner);
    tensor panels = panels_of(trial_has(t, WIDE) ? DTYPE_F32_PANELS : t->packed, s->cols, s->inner);
    const tensor words = panels_words(panels);
    const tensor room = trial_dense(t, DTYPE_I32, words.rows, words.cols);
    panels.data = trial_output(t, "panels", UNSPECIFIED, room).data;
    t->workload = (struct workload){.width = s->inner, .vocab = s->cols, .packed_inner = s->inner};
    if (t->is_oracle) return plain;
    const int64_t first = s->cols / 3;
    RUN(t, zero, room);
    RUN(t, pack_weights, panels, first, tensor_rows(plain, first, s->cols - first));
    RUN(t, pack_weights, panels, 0, tensor_rows(plain, 0, first));
    return panels;
}

static void multiply(struct trial *t, const struct shape *s) {
    struct matmul p = {.transpose_b = true,
                       .accumulate = trial_has(t, ACCUMULATE),
                       .alpha = s->inner % 2 ? 0.7 : 1};
    p.a = whole_multiples(t, t->compute, s->rows, s->inner);
    p.c = trial_view(t, trial_has(t, TO_ACCUM) ? t->accum : t->compute, s->rows, s->cols);
    if (p.accumulate) trial_fill(t, p.c, 0, 1);
    trial_output(t, "c", ABSOLUTE, p.c);
    p.b = packed_weights(t, s);
    RUN(t, multiply, &p);
}

/* Both ways, as absorbed attention goes from a head to the model's width and back. */
static void multiply_heads(struct trial *t, const struct shape *s) {
    const int64_t wide = (int64_t)s->heads * s->inner;
    struct matmul out = {.alpha = 0.5}, back = {.transpose_b = true, .alpha = 0.5};
    out.a = whole_multiples(t, t->compute, s->rows, s->cols);
    out.c = trial_output(t, "wide", ABSOLUTE, trial_view(t, t->compute, s->rows, wide));
    back.a = whole_multiples(t, t->compute, s->rows, wide);
    back.c = trial_output(t, "narrow", ABSOLUTE, trial_view(t, t->compute, s->rows, s->cols));
    out.b = back.b = packed_weights(t, s);
    RUN(t, multiply_heads, &out, s->heads);
    RUN(t, multiply_heads, &back, s->heads);
}

static void embed(struct trial *t, const struct shape *s) {
    const tensor y = trial_output(t, "y", EXACT, trial_view(t, t->compute, s->rows, s->inner));
    const int32_t *ids = trial_integers(t, s->rows, trial_first(t) - 1, s->cols + 2);
    const tensor table = packed_weights(t, s);
    RUN(t, embed, y, table, ids, trial_first(t));
}

/* As in a shard's end, some columns are padding and some are no tokens. */
static void pick_logits(struct trial *t, const struct shape *s) {
    enum { TAKEN_IN_A_ROW = 2 };
    const int64_t taken = (int64_t)TAKEN_IN_A_ROW * s->rows;
    struct logit_picking p = {.head = {.transpose_b = true, .alpha = 0.5},
                              .cap = trial_has(t, CAPPED) ? 3 : 0,
                              .first_id = trial_first(t),
                              .entries = s->cols - 2,
                              .choosable = s->cols - 4};
    p.summary =
        trial_output(t, "summary", ABSOLUTE, trial_dense(t, t->accum, s->rows, SUMMARY_COUNT));
    p.taken = trial_output(t, "taken", ABSOLUTE, trial_dense(t, t->accum, 1, taken));
    p.best = trial_output(t, "best", ABSOLUTE, trial_dense(t, t->accum, s->rows, s->count));
    p.ids = trial_output(t, "ids", EXACT, trial_dense(t, DTYPE_I32, s->rows, s->count));
    const tensor logits =
        trial_output(t, "logits", UNSPECIFIED, trial_dense(t, t->accum, s->rows, s->cols));
    int32_t *rows, *ids;
    p.taken_rows = trial_array(t, &rows, taken);
    p.taken_ids = trial_array(t, &ids, taken);
    for (int32_t i = 0; i < taken; i++) {
        rows[i] = i / TAKEN_IN_A_ROW;
        ids[i] = p.first_id + TAKEN_IN_A_ROW * trial_draw(t, s->cols * 2 / 3) + i % TAKEN_IN_A_ROW;
    }
    p.head.a = whole_multiples(t, t->compute, s->rows, s->inner);
    p.head.b = packed_weights(t, s);
    if (!t->is_oracle) {
        RUN(t, pick_logits, &p);
        return;
    }
    p.head.c = logits;
    const tensor entries = tensor_cols(logits, 0, p.entries);
    RUN(t, multiply, &p.head);
    if (p.cap != 0) RUN(t, cap_logits, logits, p.cap);
    RUN(t, summarize_logits, p.summary, entries, NULL, p.first_id);
    RUN(t, take_logits, p.taken, entries, p.taken_rows, p.taken_ids, p.first_id);
    RUN(t, top_logits,
        &(struct top_k){p.best, p.ids, .logits = entries, .first_id = p.first_id, p.choosable});
}

const struct op_cases panel_cases[] = {
    {"multiply_packed", multiply, shapes},
    {"embed_packed", embed, shapes},
    {"pick_logits", pick_logits, picking_shapes},
    {0},
};

const struct op_cases fp32_panel_cases[] = {
    {"multiply_heads_packed", multiply_heads, head_shapes},
    {0},
};
