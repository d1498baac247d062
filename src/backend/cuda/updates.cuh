/* updates.cuh: what the optimizers have in common. */
#pragma once
#include "backend/cuda/batches.cuh"

/* An exponential moving average. The complement is taken in double, since beta is close to 1. */
struct decay {
    float kept, added;

    explicit decay(double beta) : kept((float)beta), added((float)(1 - beta)) {}

    template <int N> DEVICE pack<N> moved(const pack<N> &average, const pack<N> &target) const {
        return average * kept + target * added;
    }
};

/* What every optimizer reads and writes of one `struct update`. */
struct updated_tensor {
    float *master;
    void *value; /* NULL when it is the master. */
    const float *grad;
    span elements;
    float kept; /* What weight decay leaves. */

    /* Writes and returns kept * old - step, where `old` was loaded from master + i. */
    template <class T, int N>
    DEVICE pack<N> take_step(int64_t i, const pack<N> &old, const pack<N> &step) const {
        const pack<N> stepped = old * kept - step;
        store(master + i, stepped);
        if (value) store(static_cast<T *>(value) + i, stepped);
        return stepped;
    }
};

inline updated_tensor tensor_to_update(const struct update &u, const struct update_rule &rule) {
    const span elements =
        span_over(tensor_count(u.grad), {flattened(u.master), flattened(u.value), flattened(u.grad),
                                         flattened(u.m), flattened(u.v)});
    return {floats_of(u.master), tensor_is_empty(u.value) ? nullptr : u.value.data,
            floats_of(u.grad), elements,
            u.decays ? (float)(1 - rule.learning_rate * rule.weight_decay) : 1.0f};
}
