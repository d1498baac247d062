/* routing.h: a Switch MoE layer's router, and the gates on its experts' outputs. */
#pragma once
#include "backend/cpu/vector/span.h"

/* 0 when all the logits are NaN. */
static int32_t first_equal(const float *logits, int64_t count, float largest) {
    for (int32_t e = 0; e < count; e++)
        if (logits[e] == largest) return e;
    return 0;
}

static void route_rows(const void *context, struct part part) {
    const struct routing *r = context;
    for (int64_t t = part.first; t < part.end; t++) {
        const struct span p = floats_at(floats_of(r->probabilities, t), r->probabilities.cols);
        vec most = splat(-INFINITY), sums = {0};
        FOR_VECTORS(i, p.count) most = larger(load_or(p, i, -INFINITY), most);
        const float largest = largest_of(most);
        r->choices[t] = first_equal(p.data, p.count, largest);
        FOR_VECTORS(i, p.count) {
            const vec power = exponential(load_or(p, i, -INFINITY) - largest);
            store(p, i, power);
            sums += power;
        }
        const float sum = sum_of(sums);
        scale_span(p, 1 / sum, p);
        *floats_of(r->lse, t) = largest + logf(sum);
    }
}

static void route(struct backend *backend, const struct routing *r) {
    const tensor p = r->probabilities;
    cpu_split(backend, p.rows, whole_lines(p.cols), route_rows, r);
}

INLINE float gate_of(const struct routing *r, int64_t token) {
    return floats_of(r->probabilities, token)[r->choices[token]];
}

/* The integers pass through `load` as bits. */
INLINE vec load_counts(const int32_t *counts, int64_t count, int64_t i) {
    return __builtin_convertvector((vec_bool)load(floats_at((void *)counts, count), i), vec);
}

static void route_token_backward(const struct routing_grads *g, const struct routing *r,
                                 int64_t t) {
    const int64_t experts = r->probabilities.cols;
    const struct span p = floats_at(floats_of(r->probabilities, t), experts);
    const int32_t *counts = g->counts + g->rows[t] * experts, choice = r->choices[t];
    vec tokens = {0}, products = {0};
    FOR_VECTORS(i, experts) {
        const vec count = load_counts(counts, experts, i);
        tokens += count;
        products = multiply_add(count, load(p, i), products);
    }
    const double crowding = sum_of(products), z = *floats_of(r->lse, t), gate = gate_of(r, t);
    const double per_count = g->balance_weight * (double)experts / square(fmax(sum_of(tokens), 1));
    const double d_gate = r->slots[t] < 0 ? 0 : *floats_of(g->d_gates, r->slots[t]);
    *floats_of(g->losses, t) = (float)(per_count * crowding + g->z_weight * z * z);

    const double slope = g->loss_scale * per_count;
    const double shared = g->loss_scale * 2 * g->z_weight * z - slope * crowding - d_gate * gate;
    const struct span d_logits = row_of(g->d_logits, t);
    FOR_VECTORS(i, experts) {
        const vec count = load_counts(counts, experts, i);
        store(d_logits, i, load(p, i) * (count * (float)slope + (float)shared));
    }
    tensor_set(g->d_logits, t, choice, gate * (counts[choice] * slope + shared + d_gate));
}

struct router_job {
    const struct routing_grads *grads;
    const struct routing *op;
};

static void route_rows_backward(const void *context, struct part part) {
    const struct router_job *job = context;
    for (int64_t t = part.first; t < part.end; t++) {
        if (job->grads->rows[t] >= 0) {
            route_token_backward(job->grads, job->op, t);
            continue;
        }
        clear_span(row_of(job->grads->d_logits, t));
        *floats_of(job->grads->losses, t) = 0;
    }
}

static void route_backward(struct backend *backend, const struct routing_grads *g,
                           const struct routing *r) {
    const struct router_job job = {g, r};
    cpu_split(backend, g->d_logits.rows, whole_lines(g->d_logits.cols), route_rows_backward, &job);
}

/* ---- Gates ---- */

struct combination {
    const struct routing *routing;
    tensor tokens, x, d_x, d_gates; /* `tokens` is y, or d_y. */
};

static void combine_rows(const void *context, struct part part) {
    const struct combination *c = context;
    for (int64_t t = part.first; t < part.end; t++) {
        const int32_t slot = c->routing->slots[t];
        if (slot >= 0)
            scale_span(row_of(c->tokens, t), gate_of(c->routing, t), row_of(c->x, slot));
        else
            clear_span(row_of(c->tokens, t));
    }
}

static void combine(struct backend *backend, tensor y, tensor x, const struct routing *r) {
    const struct combination combination = {.routing = r, .tokens = y, .x = x};
    cpu_split(backend, y.rows, y.cols, combine_rows, &combination);
}

static void combine_rows_backward(const void *context, struct part part) {
    const struct combination *c = context;
    for (int64_t slot = part.first; slot < part.end; slot++) {
        const int32_t t = c->routing->tokens_in_slots[slot];
        vec dot = {0};
        if (t >= 0) {
            const struct span d_y = row_of(c->tokens, t), x = row_of(c->x, slot);
            FOR_VECTORS(i, x.count) dot = multiply_add(load(d_y, i), load(x, i), dot);
            scale_span(row_of(c->d_x, slot), gate_of(c->routing, t), d_y);
        } else {
            clear_span(row_of(c->d_x, slot));
        }
        *floats_of(c->d_gates, slot) = sum_of(dot);
    }
}

static void combine_backward(struct backend *backend, tensor d_x, tensor d_gates, tensor d_y,
                             tensor x, const struct routing *r) {
    const struct combination combination = {r, d_y, x, d_x, d_gates};
    cpu_split(backend, d_x.rows, d_x.cols, combine_rows_backward, &combination);
}
