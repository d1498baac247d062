/* reduce.cuh: sums and other reductions over a warp or a block, always in one order. */
#pragma once
#include "backend/cuda/spans.cuh"

constexpr int MOST_WARPS = 32;

/* The shared memory that reduce_block needs. */
template <class T> constexpr size_t BLOCK_REDUCTION_BYTES = MOST_WARPS * sizeof(T);

DEVICE int lane_index() { return (int)(threadIdx.x % WARP); }
DEVICE int block_warps() { return (int)blockDim.x / WARP; }

template <class T> DEVICE T shuffle_words_xor(T x, int mask) {
    float words[sizeof(T) / sizeof(float)];
    memcpy(words, &x, sizeof x);
    UNROLL for (float &word : words) word = shuffle_xor(word, mask);
    memcpy(&x, words, sizeof x);
    return x;
}

/* Every lane gets the result, so `combine` must be commutative. */
template <class T, class Combine> DEVICE T reduce_warp(T x, Combine combine) {
    UNROLL for (int mask = WARP / 2; mask > 0; mask /= 2) {
        x = combine(x, shuffle_words_xor(x, mask));
    }
    return x;
}

/* Every thread gets the result, and may at once begin the next. */
template <class T, class Combine> DEVICE T reduce_block(T x, Combine combine) {
    T *of_warps = reinterpret_cast<T *>(shared_memory());
    x = reduce_warp(x, combine);
    if (lane_index() == 0) of_warps[threadIdx.x / WARP] = x;
    __syncthreads();
    x = of_warps[0];
    for (int warp = 1; warp < block_warps(); warp++) x = combine(x, of_warps[warp]);
    __syncthreads();
    return x;
}

template <class T> DEVICE T warp_sum(T x) {
    return reduce_warp(x, [](T a, T b) { return a + b; });
}

template <class T> DEVICE T block_sum(T x) {
    return reduce_block(x, [](T a, T b) { return a + b; });
}

/* ---- Kernels in which each warp has a row ---- */

constexpr int ROW_WARPS = 4;

/* It may lie past the last. */
DEVICE int64_t row_of_warp() { return (int64_t)blockIdx.x * ROW_WARPS + warp_index(); }

template <class... Params, class... Args>
void launch_warp_rows(struct backend *backend, void (*kernel)(Params...), int64_t rows,
                      Args... args) {
    launch(backend, kernel, blocks_for(rows, ROW_WARPS), ROW_WARPS * WARP, 0, args...);
}

/* ---- Sums down columns: a block has a column for each lane, and its warps share the rows ---- */

constexpr int COLUMN_THREADS = 512;
template <class T> constexpr size_t COLUMN_REDUCTION_BYTES = COLUMN_THREADS * sizeof(T);

/* Calls finish(column, the sum of term(row, column) over rows) for the columns of `group`. */
template <class T, class Term, class Finish>
DEVICE void sum_down_columns(int64_t group, int64_t rows, int64_t cols, Term term, Finish finish) {
    constexpr int WARPS = COLUMN_THREADS / WARP;
    T *of_threads = reinterpret_cast<T *>(shared_memory());
    const int64_t column = group * WARP + lane_index();
    const int warp = warp_index();
    T sum = 0;
    if (column < cols)
        for (int64_t row = warp; row < rows; row += WARPS) sum += term(row, column);
    of_threads[threadIdx.x] = sum;
    __syncthreads();
    if (warp > 0 || column >= cols) return;
    for (int other = 1; other < WARPS; other++) sum += of_threads[other * WARP + lane_index()];
    finish(column, sum);
}
