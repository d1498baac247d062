/* pooling.cu: a vector for each sequence, and the functions of such vectors. In pooling a thread
 * has one feature of one sequence, and in the functions a warp has a vector. */
#include "backend/cuda/reduce.cuh"

namespace {

constexpr int POOL_THREADS = 128;

template <class T> struct pooled {
    matrix<T> x;
    const int32_t *offsets, *ranges;
    int64_t cols;
    pooling mode;

    pooled(const pooled_sequences *p)
        : x(p->x), offsets(p->offsets), ranges(p->ranges), cols(p->x.cols), mode(p->mode) {}

    /* Calls body(token, weight) for each token that counts in a feature of a sequence. */
    template <class Body> DEVICE void walk_tokens(int64_t row, int64_t c, Body body) const {
        const int64_t start = offsets[row];
        const int first = ranges[2 * row], count = ranges[2 * row + 1], end = first + count;
        if (count == 0) return;
        if (mode == POOLING_FIRST) return body(start + first, 1.0f);
        if (mode == POOLING_LAST) return body(start + end - 1, 1.0f);
        if (mode == POOLING_MAX) return body(largest(start + first, start + end, c), 1.0f);
        const float n = (float)count;
        const float share = 1 / (mode == POOLING_WEIGHTED    ? n * ((float)first + (n + 1) / 2)
                                 : mode == POOLING_MEAN_SQRT ? sqrtf(n)
                                                             : n);
        for (int i = first; i < end; i++)
            body(start + i, mode == POOLING_WEIGHTED ? share * (float)(i + 1) : share);
    }

    DEVICE int64_t largest(int64_t first, int64_t end, int64_t c) const {
        int64_t chosen = first;
        float most = load(x.row(first) + c);
        for (int64_t token = first + 1; token < end; token++) {
            const float value = load(x.row(token) + c);
            if (value > most) most = value, chosen = token;
        }
        return chosen;
    }
};

DEVICE int64_t pooled_feature() { return (int64_t)blockIdx.y * POOL_THREADS + threadIdx.x; }

dim3 pooling_grid(tensor y) {
    return dim3((unsigned)y.rows, (unsigned)divide_up(y.cols, POOL_THREADS));
}

/* The sum is compensated, since a protein has tens of thousands of tokens. */
template <class T> __global__ void pool(matrix<float> y, pooled<T> p) {
    const int64_t row = blockIdx.x, c = pooled_feature();
    if (c >= p.cols) return;
    float sum = 0, lost = 0;
    p.walk_tokens(row, c, [&](int64_t token, float weight) {
        const float term = weight * load(p.x.row(token) + c) - lost, next = sum + term;
        lost = (next - sum) - term;
        sum = next;
    });
    y.row(row)[c] = sum;
}

template <class T>
__global__ void pool_backward(matrix<float> d_x, matrix<float> d_y, pooled<T> p) {
    const int64_t row = blockIdx.x, c = pooled_feature();
    if (c >= p.cols) return;
    const float d = d_y.row(row)[c];
    p.walk_tokens(row, c, [&](int64_t token, float weight) { d_x.row(token)[c] += weight * d; });
}

struct mapped {
    matrix<float> x;
    const float *bias;
    int64_t rows, cols;
    vector_function function;

    mapped(const vector_map *map)
        : x(map->x), bias(map->bias.rows ? static_cast<const float *>(map->bias.data) : nullptr),
          rows(map->x.rows), cols(map->x.cols), function(map->function) {}

    /* Calls body(column, input) for this lane's share of a vector. */
    template <class Body> DEVICE void walk_inputs(int64_t row, Body body) const {
        NO_UNROLL for (int64_t c = lane_index(); c < cols; c += WARP)
            body(c, x.row(row)[c] + (bias ? bias[c] : 0));
    }

    DEVICE float length(int64_t row) const {
        if (function != VECTOR_NORMALIZE) return 1;
        float squares = 0;
        walk_inputs(row, [&](int64_t, float u) { squares += u * u; });
        return sqrtf(warp_sum(squares));
    }
};

__global__ void map_vectors(matrix<float> y, mapped m) {
    const int64_t row = row_of_warp();
    if (row >= m.rows) return;
    const float divisor = fmaxf(m.length(row), (float)VECTOR_LEAST_LENGTH);
    m.walk_inputs(row, [&](int64_t c, float u) {
        y.row(row)[c] = m.function == VECTOR_TANH ? tanhf(u) : u / divisor;
    });
}

__global__ void map_vectors_backward(matrix<float> d, mapped m) {
    const int64_t row = row_of_warp();
    if (row >= m.rows) return;
    const float length = m.length(row), divisor = fmaxf(length, (float)VECTOR_LEAST_LENGTH);
    float along = 0;
    if (m.function == VECTOR_NORMALIZE) {
        m.walk_inputs(row, [&](int64_t c, float u) { along += d.row(row)[c] * u; });
        along = warp_sum(along) / (divisor * divisor);
        if (length < divisor) along = 0;
    }
    m.walk_inputs(row, [&](int64_t c, float u) {
        float &d_y = d.row(row)[c];
        d_y = m.function == VECTOR_TANH ? d_y * (1 - tanhf(u) * tanhf(u))
                                        : (d_y - along * u) / divisor;
    });
}

} // namespace

void cuda_pool(struct backend *backend, tensor y, const struct pooled_sequences *p) {
    with_element_type(backend->compute, [&](auto element) {
        launch(backend, pool<decltype(element)>, pooling_grid(y), POOL_THREADS, 0, y, p);
    });
}

void cuda_pool_backward(struct backend *backend, tensor d_x, tensor d_y,
                        const struct pooled_sequences *p) {
    with_element_type(backend->compute, [&](auto element) {
        launch(backend, pool_backward<decltype(element)>, pooling_grid(d_y), POOL_THREADS, 0, d_x,
               d_y, p);
    });
}

void cuda_map_vectors(struct backend *backend, tensor y, const struct vector_map *map) {
    launch_warp_rows(backend, map_vectors, y.rows, y, map);
}

void cuda_map_vectors_backward(struct backend *backend, tensor d, tensor d_bias,
                               const struct vector_map *map) {
    launch_warp_rows(backend, map_vectors_backward, d.rows, d, map);
    if (d_bias.rows) cuda_sum_columns(backend, d_bias, d);
}
