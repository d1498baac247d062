/* routing_cases.c: a Switch MoE layer's router and gates. */
#include "backend/check/trial.h"

#include <math.h>

enum {
    ACCUM = OWN_FLAG, /* The type of the experts' outputs. */
    TIES = OWN_FLAG << 1,
    NOT_FINITE = OWN_FLAG << 2,
};

/* clang-format off */
static const struct shape routing_shapes[] = {
    /* name            tokens width experts */
    {"usual",               9,   64,    8, ALIGNED,   .count =  12, .flags = QUICK},
    {"accum outputs",       6,   40,   64, STRIDED,   .count =   8, .flags = ACCUM},
    {"odd",                 7,   37,    5, UNALIGNED, .count =   5, .flags = TIES},
    {"odd and accum",       5,   21,   19, MIXED,     .count =   7, .flags = ACCUM},
    {"one expert",          4,    1,    1, ALIGNED,   .count =   4},
    {"many experts",        5,   16, 2048, ALIGNED,   .count =   6, .flags = TIES},
    {"many odd experts",    3, 1031,  333, ALIGNED,   .count =   4},
    {"many tokens",       601,   56,   48, ALIGNED,   .count = 640},
    {"large logits",        5,    8,   16, ALIGNED,   .count =   5, .offset = 200},
    {"not finite",          6,    8,   11, ALIGNED,   .count =   6, .flags = NOT_FINITE},
    {"no slots",            3,    8,    4, ALIGNED,   .count =   0},
    {"no tokens",           0,    8,    4, ALIGNED,   .count =   2},
    {0},
};
/* clang-format on */

static struct routing make_routing(struct trial *t, const struct shape *s) {
    t->workload =
        (struct workload){.tokens = max_of(s->rows, s->count), .width = max_of(s->cols, s->inner)};
    struct routing r = {.probabilities = trial_dense(t, t->accum, s->rows, s->inner)};
    r.lse = trial_dense(t, t->accum, s->rows, 1);
    return r;
}

/* Rows 0 to 2 each get one logit that is not finite, and rows 3 to 5 only such logits. */
static void spoil_logits(struct trial *t, tensor logits) {
    const double kinds[] = {NAN, INFINITY, -INFINITY};
    for (int kind = 0; kind < 3; kind++) {
        trial_set(t, logits, kind, kind, kinds[kind]);
        for (int64_t e = 0; e < logits.cols; e++) trial_set(t, logits, 3 + kind, e, kinds[kind]);
    }
}

static void route(struct trial *t, const struct shape *s) {
    struct routing r = make_routing(t, s);
    trial_fill(t, r.probabilities, s->offset, 4);
    for (int64_t i = 0; trial_has(t, TIES) && i < 3 * (int64_t)s->rows; i++)
        trial_set(t, r.probabilities, i / 3, trial_draw(t, s->inner), 5);
    if (trial_has(t, NOT_FINITE)) spoil_logits(t, r.probabilities);
    trial_output(t, "probabilities", RELATIVE, r.probabilities);
    trial_output(t, "lse", ABSOLUTE, r.lse);
    r.choices = trial_output(t, "choices", EXACT, trial_dense(t, DTYPE_I32, 1, s->rows)).data;
    RUN(t, route, &r);
}

/* What `route` and the assignment of slots leave. Some tokens have no slot, some slots no token. */
static struct routing make_routed(struct trial *t, const struct shape *s) {
    struct routing r = make_routing(t, s);
    const double share = 1 / sqrt(s->inner); /* More than a softmax's, so that errors show. */
    trial_fill(t, r.probabilities, share, share / 2);
    trial_fill(t, r.lse, 1, 2);
    r.choices = (int32_t *)trial_integers(t, s->rows, 0, s->inner);

    int32_t *slots, *tokens;
    r.slots = trial_array(t, &slots, s->rows);
    r.tokens_in_slots = trial_array(t, &tokens, s->count);
    const int64_t choices = max_of(s->rows, s->count);
    for (int32_t slot = 0; slot < s->count; slot++) tokens[slot] = -1;
    for (int32_t token = 0; token < s->rows; token++) {
        const int32_t slot = (int32_t)random_permuted(1, token, choices);
        slots[token] = slot < s->count && token % 4 != 2 ? slot : -1;
        if (slots[token] >= 0) tokens[slot] = token;
    }
    return r;
}

static void route_backward(struct trial *t, const struct shape *s) {
    enum { TEXT_ROWS = 3 };
    const struct routing r = make_routed(t, s);
    struct routing_grads g = {.balance_weight = 0.6, .z_weight = 0.05, .loss_scale = 1.5};
    g.d_logits =
        trial_output(t, "d_logits", ABSOLUTE, trial_view(t, t->compute, s->rows, s->inner));
    g.losses = trial_output(t, "losses", RELATIVE, trial_dense(t, t->accum, s->rows, 1));
    g.d_gates = trial_fill(t, trial_dense(t, t->accum, s->count, 1), 0, 2);
    g.rows = trial_integers(t, s->rows, -1, TEXT_ROWS + 1);
    g.counts = trial_integers(t, (int64_t)TEXT_ROWS * s->inner, 0, 4);
    RUN(t, route_backward, &g, &r);
}

static tensor expert_outputs(struct trial *t, const struct shape *s) {
    return trial_random(t, trial_has(t, ACCUM) ? t->accum : t->compute, s->count, s->cols);
}

static void combine(struct trial *t, const struct shape *s) {
    const struct routing r = make_routed(t, s);
    const tensor x = expert_outputs(t, s);
    const tensor y = trial_view(t, trial_has(t, ACCUM) ? t->accum : t->compute, s->rows, s->cols);
    trial_output(t, "y", RELATIVE, y);
    RUN(t, combine, y, x, &r);
}

static void combine_backward(struct trial *t, const struct shape *s) {
    const struct routing r = make_routed(t, s);
    const tensor x = expert_outputs(t, s);
    const tensor d_y = trial_random(t, t->compute, s->rows, s->cols);
    const tensor d_x =
        trial_output(t, "d_x", RELATIVE, trial_view(t, t->compute, s->count, s->cols));
    const tensor d_gates =
        trial_output(t, "d_gates", ABSOLUTE, trial_dense(t, t->accum, s->count, 1));
    RUN(t, combine_backward, d_x, d_gates, d_y, x, &r);
}

const struct op_cases routing_cases[] = {
    {"route", route, routing_shapes},
    {"route_backward", route_backward, routing_shapes},
    {"combine", combine, routing_shapes},
    {"combine_backward", combine_backward, routing_shapes},
    {0},
};
