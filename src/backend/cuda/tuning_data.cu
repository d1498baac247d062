/* tuning_data.cu: makes the operands of a trial, and hashes its results, on the device. */
#include "backend/cuda/reduce.cuh"

namespace {

constexpr int THREADS = 256, MOST_BLOCKS = 1024, LEAST_PER_THREAD = 64;

/* SplitMix64's finalizer. */
DEVICE uint64_t mixed(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

template <class Body> DEVICE void each_element(int64_t count, Body body) {
    walk({count, 0}, blockIdx.x * THREADS + threadIdx.x, gridDim.x * THREADS,
         [&](int64_t i, auto) { body(i); });
}

/* Whole numbers from -8 to 7 have a mean, so that long sums pass what 16 bits hold exactly. */
template <class T> __global__ void fill(T *x, int64_t count, uint64_t seed, bool whole) {
    each_element(count, [&](int64_t i) {
        const int bits = (int)(mixed(seed << 48 | (uint64_t)i) >> 40);
        store(x + i, whole ? (float)(bits % 16 - 8) : (float)bits * 0x1p-23f - 1);
    });
}

__global__ void hash(uint64_t *parts, const uint32_t *words, int64_t count) {
    uint64_t sum = 0;
    each_element(count, [&](int64_t i) { sum += mixed((uint64_t)i << 32 | words[i]); });
    sum = block_sum(sum);
    if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

dim3 grid_for(int64_t count) {
    return dim3((unsigned)min_of(divide_up(count, THREADS * LEAST_PER_THREAD), MOST_BLOCKS));
}

} // namespace

void cuda_fill_for_trial(struct backend *backend, tensor x, uint64_t seed, bool whole) {
    const int64_t count = x.rows * x.stride;
    with_element_type(x.type, [&](auto element) {
        using T = decltype(element);
        launch(backend, fill<T>, grid_for(count), THREADS, 0, static_cast<T *>(x.data), count, seed,
               whole);
    });
}

uint64_t cuda_hash(struct backend *backend, tensor x) {
    const int64_t count =
        x.rows * x.stride * (int64_t)dtype_size(x.type) / (int64_t)sizeof(uint32_t);
    const dim3 grid = grid_for(count);
    uint64_t parts[MOST_BLOCKS] = {}, sum = 0;
    REQUIRE(backend->scratch_bytes >= sizeof parts);
    launch(backend, hash, grid, THREADS, BLOCK_REDUCTION_BYTES<uint64_t>,
           static_cast<uint64_t *>(backend->scratch), static_cast<const uint32_t *>(x.data), count);
    backend->ops->download(backend, parts, backend->scratch, grid.x * sizeof *parts);
    backend->ops->finish(backend); /* A failure stays, for whoever asks next. */
    for (const uint64_t part : parts) sum += part;
    return sum;
}
