/* adamw.cu: AdamW in one pass, which also writes the weights' copy in the compute type. */
#include "backend/cuda/updates.cuh"

namespace {

struct adamw_tensor : updated_tensor {
    float *m, *v;
};

struct adamw_rule {
    decay first, second;
    float grad_scale, epsilon;
    float step_size, second_correction; /* learning_rate / correction1, and 1 / correction2 */

    adamw_rule(const update_rule &rule)
        : first(rule.beta1), second(rule.beta2), grad_scale((float)rule.grad_scale),
          epsilon((float)rule.epsilon), step_size((float)(rule.learning_rate / rule.correction1)),
          second_correction((float)(1 / rule.correction2)) {}

    DEVICE float step_per_moment(float v) const {
        return step_size / (sqrtf(v * second_correction) + epsilon);
    }
};

template <class T> __global__ void adamw(batch<adamw_tensor> tensors, adamw_rule rule) {
    const block_place place(tensors.map);
    const adamw_tensor t = tensors.items[place.tensor];
    place.walk_tensor(t.elements, [&](int64_t i, auto n) {
        const auto old = load(n, t.master + i);
        const auto g = load(n, t.grad + i) * rule.grad_scale;
        const auto m = rule.first.moved(load(n, t.m + i), g);
        const auto v = rule.second.moved(load(n, t.v + i), g * g);
        store(t.m + i, m);
        store(t.v + i, v);
        t.take_step<T>(i, old, m * v.map([&](float at) { return rule.step_per_moment(at); }));
    });
}

} // namespace

void cuda_adamw(struct backend *backend, const struct update *updates, int count,
                const struct update_rule *rule) {
    const auto describe = [&](int i) {
        const update &u = updates[i];
        return adamw_tensor{tensor_to_update(u, *rule), floats_of(u.m), floats_of(u.v)};
    };
    in_batches(count, describe, [&](batch<adamw_tensor> &some, int) {
        const dim3 grid = some.assign_elements();
        with_element_type(backend->compute, [&](auto element) {
            launch(backend, adamw<decltype(element)>, grid, BATCH_THREADS, 0, some, *rule);
        });
    });
}
