/* routing.c: a Switch MoE layer's router, and the gates on its experts' outputs. */
#include "backend/reference/reference.h"

#include <math.h>

void reference_route(struct backend *backend, const struct routing *r) {
    (void)backend;
    const tensor p = r->probabilities;
    for (int64_t t = 0; t < p.rows; t++) {
        double largest = -INFINITY, sum = 0;
        for (int64_t e = 0; e < p.cols; e++) largest = fmax(largest, tensor_get(p, t, e));
        r->choices[t] = 0;
        for (int64_t e = p.cols - 1; e >= 0; e--) {
            if (tensor_get(p, t, e) == largest) r->choices[t] = (int32_t)e;
            sum += exp(tensor_get(p, t, e) - largest);
        }
        for (int64_t e = 0; e < p.cols; e++)
            tensor_set(p, t, e, exp(tensor_get(p, t, e) - largest) / sum);
        tensor_set(r->lse, t, 0, largest + log(sum));
    }
}

static double gate_of(const struct routing *r, int64_t token) {
    return tensor_get(r->probabilities, token, r->choices[token]);
}

static void route_token_backward(const struct routing_grads *g, const struct routing *r,
                                 int64_t t) {
    const tensor p = r->probabilities;
    const int32_t *counts = g->counts + g->rows[t] * p.cols;
    double n = 0, crowding = 0;
    for (int64_t e = 0; e < p.cols; e++) {
        n += counts[e];
        crowding += counts[e] * tensor_get(p, t, e);
    }
    const double per_count = g->balance_weight * (double)p.cols / square(fmax(n, 1));
    const double z = tensor_get(r->lse, t, 0);
    const double d_gate = r->slots[t] < 0 ? 0 : tensor_get(g->d_gates, r->slots[t], 0);
    tensor_set(g->losses, t, 0, per_count * crowding + g->z_weight * z * z);
    for (int64_t e = 0; e < p.cols; e++) {
        const double of_loss = per_count * (counts[e] - crowding) + 2 * g->z_weight * z;
        const double of_gate = d_gate * ((e == r->choices[t]) - gate_of(r, t));
        tensor_set(g->d_logits, t, e, tensor_get(p, t, e) * (g->loss_scale * of_loss + of_gate));
    }
}

void reference_route_backward(struct backend *backend, const struct routing_grads *g,
                              const struct routing *r) {
    for (int64_t t = 0; t < g->d_logits.rows; t++) {
        if (g->rows[t] >= 0) {
            route_token_backward(g, r, t);
            continue;
        }
        reference_zero(backend, tensor_rows(g->d_logits, t, 1));
        tensor_set(g->losses, t, 0, 0);
    }
}

void reference_combine(struct backend *backend, tensor y, tensor x, const struct routing *r) {
    (void)backend;
    REQUIRE(y.type == x.type);
    for (int64_t t = 0; t < y.rows; t++) {
        const int32_t slot = r->slots[t];
        REQUIRE(slot < x.rows);
        for (int64_t c = 0; c < y.cols; c++)
            tensor_set(y, t, c, slot < 0 ? 0 : gate_of(r, t) * tensor_get(x, slot, c));
    }
}

void reference_combine_backward(struct backend *backend, tensor d_x, tensor d_gates, tensor d_y,
                                tensor x, const struct routing *r) {
    (void)backend;
    for (int64_t slot = 0; slot < d_x.rows; slot++) {
        const int32_t t = r->tokens_in_slots[slot];
        REQUIRE(t < d_y.rows);
        double dot = 0;
        for (int64_t c = 0; c < d_x.cols; c++) {
            if (t >= 0) dot += tensor_get(d_y, t, c) * tensor_get(x, slot, c);
            tensor_set(d_x, slot, c, t < 0 ? 0 : gate_of(r, t) * tensor_get(d_y, t, c));
        }
        tensor_set(d_gates, slot, 0, dot);
    }
}
