/* elements.cu: copies, sums and the feed-forward's activations, each fused with its dropout. */
#include "backend/cuda/casts.cuh"
#include "backend/cuda/masks.cuh"

namespace {

template <class To, class From>
__global__ void convert(span columns, matrix<To> y, matrix<From> x, token_mask masks) {
    const int64_t token = blockIdx.x;
    const row_mask mask = masks.row(token);
    walk_row(columns, [&](int64_t c, auto n) {
        store(y.row(token) + c, mask.apply(load(n, x.row(token) + c), c));
    });
}

template <class T> __global__ void add(span columns, matrix<T> y, matrix<T> x, token_mask masks) {
    const int64_t token = blockIdx.x;
    const row_mask mask = masks.row(token);
    walk_row(columns, [&](int64_t c, auto n) {
        add_into(y.row(token) + c, mask.apply(load(n, x.row(token) + c), c));
    });
}

template <class T>
__global__ void jitter(span columns, matrix<T> y, matrix<T> x, token_mask masks, float amplitude) {
    const int64_t token = blockIdx.x;
    const row_mask mask = masks.row_at(masks.token_indices[token]);
    walk_row(columns, [&](int64_t c, auto n) {
        store(y.row(token) + c, load(n, x.row(token) + c) * (mask.noise(n, c) * amplitude + 1));
    });
}

template <class T>
__global__ void scale_tokens(span columns, matrix<T> x, float factor, const int32_t *ids,
                             int32_t cleared_id) {
    T *row = x.row(blockIdx.x);
    const bool clears = ids[blockIdx.x] == cleared_id;
    walk_row(columns, [&](int64_t c, auto n) {
        store(row + c, clears ? filled(n, 0) : load(n, row + c) * factor);
    });
}

struct curve_point {
    float value, slope;
};

template <activation KIND> DEVICE curve_point activation_at(float x) {
    if constexpr (KIND == ACTIVATION_RELU) {
        return {x < 0 ? 0.0f : x, x > 0 ? 1.0f : 0.0f};
    } else if constexpr (KIND == ACTIVATION_GELU_TANH) {
        constexpr float ROOT_2_OVER_PI = 0.79788456080286536f, CUBIC = 0.044715f;
        const float t = tanhf(ROOT_2_OVER_PI * x * (1 + CUBIC * x * x));
        const float inner_slope = ROOT_2_OVER_PI * (1 + 3 * CUBIC * x * x);
        return {0.5f * x * (1 + t), 0.5f * (1 + t + x * (1 - t * t) * inner_slope)};
    } else if constexpr (KIND == ACTIVATION_GELU_ERF) {
        constexpr float ROOT_HALF = 0.70710678118654752f, PEAK_DENSITY = 0.39894228040143268f;
        const float below = 0.5f * erfcf(-ROOT_HALF * x);
        return {x * below, below + x * PEAK_DENSITY * expf(-0.5f * x * x)};
    } else {
        const float sigmoid = 1 / (1 + expf(-x));
        return {x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))};
    }
}

template <activation KIND, int N> DEVICE pack<N> values_at(const pack<N> &x) {
    return x.map([](float at) { return activation_at<KIND>(at).value; });
}

template <activation KIND, int N> DEVICE pack<N> slopes_at(const pack<N> &x) {
    return x.map([](float at) { return activation_at<KIND>(at).slope; });
}

/* Keeps a hidden layer within the range of fp16. In other types it does nothing. */
template <class T> struct range_guard {
    static constexpr bool ACTS = std::is_same_v<T, fp16>;
    float up, down;
    unsigned *overflowed; /* The bits of a float. */

    range_guard(const hidden_layer *layer)
        : up(ldexpf(1, layer->scale_exponent)), down(1 / up),
          overflowed(static_cast<unsigned *>(layer->overflowed.data)) {}

    template <int N> DEVICE pack<N> true_values(const pack<N> &x) const {
        return ACTS ? x * up : x;
    }
    template <int N> DEVICE pack<N> scaled_down(const pack<N> &x) const {
        return ACTS ? x * down : x;
    }
    /* Every thread that reports writes the same, so their order does not matter. */
    template <int N> DEVICE void watch(const pack<N> &stored) const {
        constexpr float ROUNDS_TO_INFINITY = 65520;
        if (ACTS && overflowed &&
            stored.map([](float at) { return fabsf(at); }).largest() >= ROUNDS_TO_INFINITY)
            atomicExch(overflowed, __float_as_uint(1));
    }
};

template <class T, activation KIND, bool GATED>
__global__ void activate(span columns, matrix<T> hidden, matrix<T> input, token_mask masks,
                         range_guard<T> range, activation_copy<T> copy) {
    const int64_t token = blockIdx.x;
    const row_mask mask = masks.row(token);
    walk_row(columns, [&](int64_t c, auto n) {
        const auto x = load(n, input.row(token) + c);
        const auto gate = GATED ? load(n, input.row(token) + columns.count + c) : filled(n, 1);
        const auto values = values_at<KIND>(range.true_values(x));
        /* A gate is already scaled down. */
        const auto result = mask.apply(GATED ? values * gate : range.scaled_down(values), c);
        store(hidden.row(token) + c, result);
        copy.write(token, c, result);
        range.watch(x), range.watch(gate), range.watch(result);
    });
    copy.finish();
}

template <class T, activation KIND, bool GATED>
__global__ void activate_backward(span columns, matrix<T> d_input, matrix<T> d_hidden,
                                  matrix<T> input, token_mask masks, range_guard<T> range,
                                  gradient_copy<T> copy) {
    const int64_t token = blockIdx.x;
    const row_mask mask = masks.row(token);
    walk_row(columns, [&](int64_t c, auto n) {
        const T *stored = input.row(token) + c;
        const auto x = range.true_values(load(n, stored));
        const auto gate = GATED ? range.true_values(load(n, stored + columns.count)) : filled(n, 1);
        const auto d_product = mask.apply(load(n, d_hidden.row(token) + c), c);
        const auto write = [&](int64_t column, const auto &d) {
            store(d_input.row(token) + column, d);
            copy.write(token, column, d);
        };
        write(c, d_product * gate * slopes_at<KIND>(x));
        if constexpr (GATED) write(columns.count + c, d_product * values_at<KIND>(x));
    });
    copy.finish();
}

template <class T> struct activation_kernels {
    void (*forward)(span, matrix<T>, matrix<T>, token_mask, range_guard<T>, activation_copy<T>);
    void (*backward)(span, matrix<T>, matrix<T>, matrix<T>, token_mask, range_guard<T>,
                     gradient_copy<T>);
};

template <class T, activation KIND> activation_kernels<T> kernels_of_kind(bool gated) {
    if (gated) return {activate<T, KIND, true>, activate_backward<T, KIND, true>};
    return {activate<T, KIND, false>, activate_backward<T, KIND, false>};
}

template <class T> activation_kernels<T> kernels_for(const hidden_layer *layer) {
    switch (layer->activation) {
    case ACTIVATION_RELU: return kernels_of_kind<T, ACTIVATION_RELU>(layer->gated);
    case ACTIVATION_GELU_TANH: return kernels_of_kind<T, ACTIVATION_GELU_TANH>(layer->gated);
    case ACTIVATION_GELU_ERF: return kernels_of_kind<T, ACTIVATION_GELU_ERF>(layer->gated);
    default: return kernels_of_kind<T, ACTIVATION_SILU>(layer->gated);
    }
}

/* A gate's columns are aligned only if they start at a whole pack. */
span hidden_columns(const hidden_layer *layer, tensor hidden, tensor d_input) {
    if (layer->gated && hidden.cols % PACK != 0) return {hidden.cols, 0};
    return span_over(hidden.cols, {hidden, layer->input, d_input, layer->cast.values});
}

} // namespace

void cuda_convert(struct backend *backend, tensor y, tensor x, struct mask mask) {
    with_element_type(backend->compute, [&](auto element) {
        with_accum_or<decltype(element)>(y.type, [&](auto to) {
            with_accum_or<decltype(element)>(x.type, [&](auto from) {
                launch_rows(backend, convert<decltype(to), decltype(from)>, y.rows,
                            span_over(y.cols, {y, x}), y, x, mask);
            });
        });
    });
}

void cuda_add(struct backend *backend, tensor y, tensor x, struct mask mask) {
    with_element_type(y.type, [&](auto element) {
        launch_rows(backend, add<decltype(element)>, y.rows, span_over(y.cols, {y, x}), y, x, mask);
    });
}

void cuda_jitter(struct backend *backend, tensor y, tensor x, struct mask mask, double amplitude) {
    with_element_type(backend->compute, [&](auto element) {
        launch_rows(backend, jitter<decltype(element)>, y.rows, span_over(y.cols, {y, x}), y, x,
                    mask, amplitude);
    });
}

void cuda_scale_tokens(struct backend *backend, tensor x, double factor, const int32_t *ids,
                       int32_t cleared_id) {
    with_element_type(backend->compute, [&](auto element) {
        launch_rows(backend, scale_tokens<decltype(element)>, x.rows, span_over(x.cols, {x}), x,
                    factor, ids, cleared_id);
    });
}

void cuda_activate(struct backend *backend, const struct hidden_layer *layer) {
    with_element_type(backend->compute, [&](auto element) {
        launch_rows(backend, kernels_for<decltype(element)>(layer).forward, layer->hidden.rows,
                    hidden_columns(layer, layer->hidden, tensor{}), layer->hidden, layer->input,
                    layer->mask, layer, layer->cast);
    });
}

void cuda_activate_backward(struct backend *backend, tensor d_input, tensor d_hidden,
                            const struct hidden_layer *layer) {
    with_element_type(backend->compute, [&](auto element) {
        launch_rows(backend, kernels_for<decltype(element)>(layer).backward, d_hidden.rows,
                    hidden_columns(layer, d_hidden, d_input), d_input, d_hidden, layer->input,
                    layer->mask, layer, layer->cast);
    });
}
