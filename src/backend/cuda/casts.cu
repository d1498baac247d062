/* casts.cu: fp8 copies of the tensors that no kernel of t5mpi's can copy as it makes them. */
#include "backend/cuda/casts.cuh"

namespace {

template <class Copy> __global__ void copy_rows(span columns, Copy copy, matrix<bf16> x) {
    walk_row(columns,
             [&](int64_t c, auto n) { copy.write(blockIdx.x, c, load(n, x.row(blockIdx.x) + c)); });
    copy.finish();
}

/* A thread turns a square of PACK x PACK in its registers. A warp's squares lie 8 down and 4
 * across, so it reads and writes runs of 64 bytes. */
constexpr int SQUARES_DOWN = 8, TURNING_THREADS = 128,
              SQUARES_ACROSS = TURNING_THREADS / SQUARES_DOWN;

__global__ void copy_transposed(activation_copy<bf16> copy, matrix<bf16> x, int64_t rows,
                                int64_t cols) {
    const int64_t row = PACK * ((int64_t)blockIdx.x * SQUARES_DOWN + threadIdx.x % SQUARES_DOWN);
    const int64_t column =
        PACK * ((int64_t)blockIdx.y * SQUARES_ACROSS + threadIdx.x / SQUARES_DOWN);
    if (row < rows && column < cols) {
        pack<PACK> square[PACK];
        UNROLL for (int r = 0; r < PACK; r++) square[r] =
            load(pack_size<PACK>{}, x.row(row + r) + column);
        UNROLL for (int c = 0; c < PACK; c++) {
            copy.write(column + c, row, pack<PACK>::of([&](int r) { return square[r].at[c]; }));
        }
    }
    copy.finish();
}

} // namespace

void cuda_cast(struct backend *backend, const struct cast *cast, tensor x, bool transposed) {
    const span columns = span_over(x.cols, {x, cast->values});
    if (tensor_is_empty(x)) return;
    if (transposed) {
        REQUIRE(columns.packed == x.cols && x.rows % PACK == 0);
        const dim3 grid((unsigned)divide_up(x.rows, PACK * SQUARES_DOWN),
                        (unsigned)divide_up(x.cols, PACK * SQUARES_ACROSS));
        launch(backend, copy_transposed, grid, TURNING_THREADS, 0, *cast, x, x.rows, x.cols);
    } else if (cast->values.type == DTYPE_E4M3) {
        launch_rows(backend, copy_rows<activation_copy<bf16>>, x.rows, columns, *cast, x);
    } else {
        launch_rows(backend, copy_rows<gradient_copy<bf16>>, x.rows, columns, *cast, x);
    }
}
