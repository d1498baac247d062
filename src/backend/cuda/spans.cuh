/* spans.cuh: how threads share out a run of elements, in packs where alignment allows. */
#pragma once
#include "backend/cuda/packs.cuh"

#include <initializer_list>

constexpr int WARP = 32;

/* A run of elements, of which the first `packed` can be taken a whole pack at a time. */
struct span {
    int64_t count, packed;

    /* The most threads that it can keep busy. */
    int64_t pieces() const { return max_of(packed / PACK, count - packed); }
};

inline bool rows_are_aligned(tensor t) {
    if (tensor_is_empty(t)) return true;
    const size_t row_bytes = t.rows > 1 ? (size_t)t.stride * dtype_size(t.type) : 0;
    return (reinterpret_cast<uintptr_t>(t.data) | row_bytes) % sizeof(uint4) == 0;
}

/* The first `count` columns of every one of `tensors`. */
inline span span_over(int64_t count, std::initializer_list<tensor> tensors) {
    for (const tensor &t : tensors)
        if (!rows_are_aligned(t)) return {count, 0};
    return {count, count - count % PACK};
}

/* Calls body(first element, pack_size) for the share of `thread`, one of `threads`. */
template <class Body> DEVICE void walk(span run, int64_t thread, int64_t threads, Body body) {
    NO_UNROLL for (int64_t i = thread * PACK; i < run.packed; i += threads * PACK)
        body(i, pack_size<PACK>{});
    NO_UNROLL for (int64_t i = run.packed + thread; i < run.count; i += threads)
        body(i, pack_size<1>{});
}

/* ---- Kernels in which blockIdx.x is a row, and threads need nothing from each other ---- */

template <class Body> DEVICE void walk_row(span columns, Body body) {
    walk(columns, blockIdx.y * blockDim.x + threadIdx.x, gridDim.y * blockDim.x, body);
}

/* Whole warps, at least one, for as many of `pieces` as `most` allows. */
inline int threads_for(int64_t pieces, int most) {
    return (int)min_of(most, round_up(max_of(pieces, 1), WARP));
}

/* Gives each row a block, or several when the rows are too few to fill the card. */
template <class... Params, class... Args>
void launch_rows(struct backend *backend, void (*kernel)(span, Params...), int64_t rows,
                 span columns, Args... args) {
    constexpr int MOST_THREADS = 256, AMPLE_BLOCKS = 2048;
    const int threads = threads_for(columns.pieces(), MOST_THREADS);
    const int64_t per_row =
        min_of(divide_up(columns.pieces(), threads), AMPLE_BLOCKS / max_of(rows, 1));
    launch(backend, kernel, dim3((unsigned)rows, (unsigned)max_of(per_row, 1)), threads, 0, columns,
           args...);
}
