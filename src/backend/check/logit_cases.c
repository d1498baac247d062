/* logit_cases.c: the loss, and top-k. */
#include "backend/check/trial.h"

#include <math.h>

enum {
    SMOOTHED = OWN_FLAG, /* With label smoothing and a z-loss. */
    NO_GRADIENT = OWN_FLAG << 1,
    NO_LABELS = OWN_FLAG << 2,
    BANNED = OWN_FLAG << 3, /* Some logits are -infinity, and all those of the last row. */
    TIED = OWN_FLAG << 4,
    WITH_NAN = OWN_FLAG << 5,
    ASCENDING = OWN_FLAG << 6,
    FLOORED = OWN_FLAG << 7,
    CAPPED = OWN_FLAG << 8,
    SUMMARIZED = OWN_FLAG << 9, /* And only half of the columns are ranked. */
};

/* clang-format off */
static const struct shape summary_shapes[] = {
    /* name               tokens entries */
    {"usual",                 3,   96, .flags = QUICK},
    {"odd",                   6,   37, .layout = UNALIGNED, .flags = SPLIT},
    {"wide",                  7, 5003, .layout = STRIDED},
    {"many tokens",         300,    9, .flags = SPLIT},
    {"decoding",              4,  200, .layout = STRIDED, .flags = NO_LABELS | BANNED},
    {"large logits",          2,   50, .offset = 120},
    {"small logits",          2,   50, .offset = -120},
    {"one entry",             2,    1, .layout = ALIGNED},
    {"no entries",            3,    0, .flags = SPLIT},
    {"no tokens",             0,   16, .layout = ALIGNED},
    {0},
};

/* Under SPLIT this rank is the last, and else the first. */
static const struct shape loss_shapes[] = {
    /* name               tokens vocab padding */
    {"usual",                 4,   96, 0, .count = 1, .flags = QUICK | SMOOTHED},
    {"plain",                 5,   40, 0, .count = 1, .layout = STRIDED},
    {"in place",              6,  101, 6, .count = 2, .flags = ALIASED | SMOOTHED | SPLIT},
    {"first of three",        9,   20, 1, .count = 3, .layout = UNALIGNED, .flags = SMOOTHED},
    {"last of four",          9,   70, 7, .count = 4, .layout = MIXED, .flags = SPLIT},
    {"wide",                  7, 5003, 5, .count = 1, .flags = SMOOTHED | ALIASED},
    {"many tokens",         300,   16, 0, .count = 2, .flags = SMOOTHED},
    {"capped",                6,   45, 3, .count = 2, .flags = CAPPED | SMOOTHED | ALIASED},
    {"losses only",           5,   33, 0, .count = 2, .flags = NO_GRADIENT | SMOOTHED},
    {"large logits",          3,   50, 6, .count = 2, .offset = 120},
    {"no entries here",       4,    2, 8, .count = 3, .flags = SPLIT | SMOOTHED},
    {"no entries elsewhere",  4,    2, 0, .count = 3, .offset = -120},
    {"no tokens",             0,   16, 0, .count = 2},
    {0},
};

static const struct shape column_shapes[] = {
    {"usual",                 9,    2, .flags = QUICK},
    {"odd",                   5,    3, .layout = UNALIGNED},
    {"many tokens",        3001,    2, .layout = STRIDED},
    {"no tokens",             0,    2, .layout = ALIGNED},
    {0},
};

static const struct shape take_shapes[] = {
    /* name                 rows entries pairs */
    {"usual",                 3,   20,   5, .flags = QUICK},
    {"odd",                   4,    7,  30, .layout = UNALIGNED, .flags = SPLIT},
    {"many pairs",            9,  100, 700, .layout = STRIDED},
    {"no entries",            2,    0,   3, .flags = SPLIT},
    {"no pairs",              2,    8,   0, .layout = ALIGNED},
    {0},
};

static const struct shape top_shapes[] = {
    /* name                 rows entries best */
    {"usual",                 2,   96,   2, .flags = QUICK},
    {"greedy",                5,  333,   1, .layout = STRIDED, .flags = TIED},
    {"odd",                   3,   37,   5, .layout = UNALIGNED, .flags = SPLIT | WITH_NAN},
    {"ties",                  2,  700,  20, .flags = TIED | BANNED | SPLIT},
    {"wide",                  7, 5003,   8, .layout = MIXED},
    {"many places",           1,  300, 128, .flags = TIED},
    {"floors",                6,  300,  40, .layout = STRIDED, .flags = TIED | FLOORED},
    {"ascending",             1, 1100,   3, .flags = ASCENDING},
    {"too few left",          3,    6,   8, .flags = BANNED | WITH_NAN},
    {"summarized",            3,   99,   2, .flags = SUMMARIZED | ASCENDING | QUICK},
    {"summarized, wide",      4, 5003,   8, .layout = STRIDED, .flags = SUMMARIZED | BANNED | SPLIT},
    {"summarized, odd",       2,    1,   1, .layout = UNALIGNED, .flags = SUMMARIZED},
    {"no entries",            2,    0,   2, .flags = SPLIT | SUMMARIZED},
    {"no rows",               0,   16,   2, .layout = ALIGNED},
    {0},
};
/* clang-format on */

static tensor make_logits(struct trial *t, const struct shape *s, int64_t cols) {
    const tensor logits = trial_fill(t, trial_view(t, t->accum, s->rows, cols), s->offset + 1, 6);
    for (int64_t row = 0; row < s->rows; row++)
        for (int64_t col = 0; col < cols; col++) {
            if (trial_has(t, TIED)) trial_set(t, logits, row, col, trial_draw(t, 40) - 36);
            if (trial_has(t, ASCENDING)) trial_set(t, logits, row, col, (double)col - 2000);
            if (trial_has(t, WITH_NAN) && col % 4 == 0) trial_set(t, logits, row, col, NAN);
            if (trial_has(t, BANNED) && (row == s->rows - 1 || trial_draw(t, 3) == 0))
                trial_set(t, logits, row, col, -INFINITY);
        }
    t->workload.tokens = t->workload.sequences = s->rows;
    t->workload.vocab = max_of(t->workload.vocab, cols);
    return logits;
}

/* The second token has no label. */
static const int32_t *make_labels(struct trial *t, int64_t tokens, int64_t vocab_size) {
    int32_t *host;
    const int32_t *labels = trial_array(t, &host, tokens);
    for (int64_t i = 0; i < tokens; i++) host[i] = i == 1 ? -1 : trial_draw(t, vocab_size);
    return labels;
}

static void cap_logits(struct trial *t, const struct shape *s) {
    const tensor logits = trial_output(t, "logits", RELATIVE, make_logits(t, s, s->cols));
    RUN(t, cap_logits, logits, s->rows % 2 ? 2.5 : 30);
}

static void summarize_logits(struct trial *t, const struct shape *s) {
    const tensor logits = make_logits(t, s, s->cols);
    const tensor summary = trial_dense(t, t->accum, s->rows, SUMMARY_COUNT);
    trial_output(t, "summary", ABSOLUTE, summary);
    const int32_t first_id = trial_first(t);
    const int32_t *labels =
        trial_has(t, NO_LABELS) ? NULL : make_labels(t, s->rows, s->cols + 2 * first_id);
    RUN(t, summarize_logits, summary, logits, labels, first_id);
}

/* Makes the logits of this rank, and the tensor for their gradient. */
static void make_own_logits(struct trial *t, const struct shape *s, struct token_loss *l,
                            int64_t entries) {
    const tensor padded = make_logits(t, s, entries + s->inner);
    l->logits = tensor_cols(padded, 0, entries);
    if (trial_has(t, NO_GRADIENT)) return;
    const bool in_place = trial_has(t, ALIASED) && t->compute == t->accum;
    l->d_logits = in_place ? padded : trial_view(t, t->compute, s->rows, padded.cols);
    trial_output(t, "d_logits", ABSOLUTE, l->d_logits);
}

static void token_loss(struct trial *t, const struct shape *s) {
    struct token_loss l = {.vocab_size = s->cols,
                           .ranks = s->count,
                           .smoothing = trial_has(t, SMOOTHED) ? 0.2 : 0,
                           .z_loss = trial_has(t, SMOOTHED) ? 0.01 : 0,
                           .weight = 0.7,
                           .cap = trial_has(t, CAPPED) ? 7.5 : 0,
                           .labels = make_labels(t, s->rows, s->cols)};
    l.losses = trial_output(t, "losses", ABSOLUTE, trial_dense(t, t->accum, s->rows, LOSS_COUNT));
    l.summaries = trial_dense(t, t->accum, (int64_t)l.ranks * s->rows, SUMMARY_COUNT);
    trial_output(t, "summaries", UNSPECIFIED, l.summaries);
    for (int32_t rank = 0; rank < l.ranks; rank++) {
        const struct range ids = range_share(l.vocab_size, l.ranks, rank);
        const bool own = rank == (trial_has(t, SPLIT) ? l.ranks - 1 : 0);
        if (own) {
            make_own_logits(t, s, &l, ids.count);
            l.first_id = (int32_t)ids.first;
        }
        const tensor logits = own ? l.logits : make_logits(t, s, ids.count);
        const tensor summary = tensor_rows(l.summaries, (int64_t)rank * s->rows, s->rows);
        RUN(t, summarize_logits, summary, logits, l.labels, (int32_t)ids.first);
    }
    RUN(t, token_loss, &l);
}

static void sum_columns(struct trial *t, const struct shape *s) {
    t->workload.tokens = s->rows;
    const tensor totals = trial_fill(t, trial_view(t, DTYPE_F64, 1, s->cols), 2, 1);
    trial_output(t, "totals", RELATIVE, totals);
    const tensor x = trial_fill(t, trial_view(t, t->accum, s->rows, s->cols), 2, 1);
    RUN(t, sum_columns, totals, x);
}

static void take_logits(struct trial *t, const struct shape *s) {
    const tensor logits = trial_output(t, "logits", EXACT, make_logits(t, s, s->cols));
    const tensor taken = trial_output(t, "taken", EXACT, trial_view(t, t->accum, 1, s->inner));
    int32_t *host_rows, *host_ids;
    const int32_t *rows = trial_array(t, &host_rows, s->inner);
    const int32_t *ids = trial_array(t, &host_ids, s->inner);
    const int64_t margin = trial_has(t, SPLIT) ? 2 : 0, choices = s->cols + 2 * margin;
    for (int64_t i = 0; i < s->inner; i++) {
        const int64_t pair = random_permuted(0, i, s->rows * choices);
        host_rows[i] = (int32_t)(pair % s->rows);
        host_ids[i] = (int32_t)(trial_first(t) - margin + pair / s->rows);
    }
    RUN(t, take_logits, taken, logits, rows, ids, trial_first(t));
}

static void top_logits(struct trial *t, const struct shape *s) {
    const tensor logits = trial_output(t, "logits", EXACT, make_logits(t, s, s->cols));
    const tensor best = trial_output(t, "best", EXACT, trial_view(t, t->accum, s->rows, s->inner));
    const tensor ids = trial_output(t, "ids", EXACT, trial_view(t, DTYPE_I32, s->rows, s->inner));
    const tensor floors = trial_view(t, t->accum, trial_has(t, FLOORED) ? s->rows : 0, 1);
    for (int64_t row = 0; row < floors.rows; row++)
        trial_set(t, floors, row, 0, row ? (double)row - 1 : -INFINITY);
    struct top_k k = {best, ids, .logits = logits, floors, trial_first(t), s->cols};
    if (trial_has(t, SUMMARIZED)) {
        k.summary =
            trial_output(t, "summary", ABSOLUTE, trial_dense(t, t->accum, s->rows, SUMMARY_COUNT));
        k.choosable = s->cols / 2;
    }
    RUN(t, top_logits, &k);
}

const struct op_cases logit_cases[] = {
    {"cap_logits", cap_logits, summary_shapes},
    {"summarize_logits", summarize_logits, summary_shapes},
    {"token_loss", token_loss, loss_shapes},
    {"sum_columns", sum_columns, column_shapes},
    {"take_logits", take_logits, take_shapes},
    {"top_logits", top_logits, top_shapes},
    {0},
};
