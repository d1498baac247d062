/* routing.cu: a Switch MoE layer's router, and the gates on its experts' outputs. Where a row needs
 * a sum, it has a warp. */
#include "backend/cuda/reduce.cuh"

namespace {

struct routes {
    matrix<float> probabilities;
    float *lse;
    int32_t *choices;
    const int32_t *slots, *tokens_in_slots;
    int experts;

    routes(const routing *r)
        : probabilities(r->probabilities), lse(static_cast<float *>(r->lse.data)),
          choices(r->choices), slots(r->slots), tokens_in_slots(r->tokens_in_slots),
          experts((int)r->probabilities.cols) {}

    DEVICE float gate(int64_t token) const { return probabilities.row(token)[choices[token]]; }
    /* Calls body(expert) for this lane's share. */
    template <class Body> DEVICE void walk_experts(Body body) const {
        NO_UNROLL for (int e = lane_index(); e < experts; e += WARP) body(e);
    }
};

__global__ void route(int64_t tokens, routes r) {
    const int64_t token = row_of_warp();
    if (token >= tokens) return;
    float *p = r.probabilities.row(token);
    float largest = -INFINITY, sum = 0;
    r.walk_experts([&](int e) { largest = fmaxf(largest, p[e]); });
    largest = reduce_warp(largest, [](float a, float b) { return fmaxf(a, b); });
    int choice = r.experts;
    r.walk_experts([&](int e) {
        if (p[e] == largest) choice = min(choice, e);
        sum += expf(p[e] - largest);
    });
    choice = reduce_warp(choice, [](int a, int b) { return min(a, b); });
    sum = warp_sum(sum);
    r.walk_experts([&](int e) { p[e] = expf(p[e] - largest) / sum; });
    if (lane_index() > 0) return;
    r.lse[token] = largest + logf(sum);
    r.choices[token] = choice < r.experts ? choice : 0; /* None is found among NaNs. */
}

struct router_losses {
    float *losses;
    const float *d_gates;
    const int32_t *rows, *counts;
    float balance_weight, z_weight, scale;

    router_losses(const routing_grads *g)
        : losses(static_cast<float *>(g->losses.data)),
          d_gates(static_cast<const float *>(g->d_gates.data)), rows(g->rows), counts(g->counts),
          balance_weight((float)g->balance_weight), z_weight((float)g->z_weight),
          scale((float)g->loss_scale) {}
};

template <class T>
__global__ void route_backward(int64_t tokens, matrix<T> d_logits, router_losses g, routes r) {
    const int64_t token = row_of_warp();
    if (token >= tokens) return;
    if (g.rows[token] < 0) {
        r.walk_experts([&](int e) { store(d_logits.row(token) + e, 0.0f); });
        if (lane_index() == 0) g.losses[token] = 0;
        return;
    }
    const float *p = r.probabilities.row(token);
    const int32_t *counts = g.counts + (int64_t)g.rows[token] * r.experts;
    float n = 0, crowding = 0;
    r.walk_experts([&](int e) {
        n += (float)counts[e];
        crowding += (float)counts[e] * p[e];
    });
    n = fmaxf(warp_sum(n), 1);
    crowding = warp_sum(crowding);
    const float per_count = g.balance_weight * (float)r.experts / (n * n), z = r.lse[token];
    if (lane_index() == 0) g.losses[token] = per_count * crowding + g.z_weight * z * z;

    const int32_t slot = r.slots[token], choice = r.choices[token];
    const float d_gate = slot < 0 ? 0 : g.d_gates[slot], gate = p[choice];
    r.walk_experts([&](int e) {
        const float of_loss = per_count * ((float)counts[e] - crowding) + 2 * g.z_weight * z;
        const float of_gate = d_gate * (e == choice ? 1 - gate : -gate);
        store(d_logits.row(token) + e, p[e] * (g.scale * of_loss + of_gate));
    });
}

template <class T> __global__ void combine(span columns, matrix<T> y, matrix<T> x, routes r) {
    const int64_t token = blockIdx.x;
    const int32_t slot = r.slots[token];
    const float gate = slot < 0 ? 0 : r.gate(token);
    walk_row(columns, [&](int64_t c, auto n) {
        store(y.row(token) + c, slot < 0 ? filled(n, 0) : load(n, x.row(slot) + c) * gate);
    });
}

template <class T, class Output>
__global__ void combine_backward(int64_t slots, span columns, matrix<T> d_x, float *d_gates,
                                 matrix<T> d_y, matrix<Output> x, routes r) {
    const int64_t slot = row_of_warp();
    if (slot >= slots) return;
    const int32_t token = r.tokens_in_slots[slot];
    const float gate = token < 0 ? 0 : r.gate(token);
    float dot = 0;
    walk(columns, lane_index(), WARP, [&](int64_t c, auto n) {
        if (token < 0) return store(d_x.row(slot) + c, filled(n, 0));
        const auto d = load(n, d_y.row(token) + c);
        dot += (d * load(n, x.row(slot) + c)).sum();
        store(d_x.row(slot) + c, d * gate);
    });
    dot = warp_sum(dot);
    if (lane_index() == 0) d_gates[slot] = dot;
}

} // namespace

void cuda_route(struct backend *backend, const struct routing *r) {
    const int64_t tokens = r->probabilities.rows;
    launch_warp_rows(backend, route, tokens, tokens, r);
}

void cuda_route_backward(struct backend *backend, const struct routing_grads *grads,
                         const struct routing *r) {
    const int64_t tokens = grads->d_logits.rows;
    with_element_type(backend->compute, [&](auto element) {
        launch_warp_rows(backend, route_backward<decltype(element)>, tokens, tokens,
                         grads->d_logits, grads, r);
    });
}

void cuda_combine(struct backend *backend, tensor y, tensor x, const struct routing *r) {
    with_element_type(y.type, [&](auto element) {
        launch_rows(backend, combine<decltype(element)>, y.rows, span_over(y.cols, {y, x}), y, x,
                    r);
    });
}

void cuda_combine_backward(struct backend *backend, tensor d_x, tensor d_gates, tensor d_y,
                           tensor x, const struct routing *r) {
    with_element_type(backend->compute, [&](auto element) {
        using T = decltype(element);
        with_accum_or<T>(x.type, [&](auto output) {
            launch_warp_rows(backend, combine_backward<T, decltype(output)>, d_x.rows, d_x.rows,
                             span_over(d_x.cols, {d_x, d_y, x}), d_x,
                             static_cast<float *>(d_gates.data), d_y, x, r);
        });
    });
}
