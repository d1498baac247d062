/* columns.cu: adds up the rows of a matrix. */
#include "backend/cuda/reduce.cuh"

namespace {

template <class Total>
__global__ void __launch_bounds__(COLUMN_THREADS)
    add_columns(Total *totals, matrix<float> x, int64_t rows, int64_t cols) {
    sum_down_columns<Total>(
        blockIdx.x, rows, cols, [&](int64_t r, int64_t c) { return (Total)x.row(r)[c]; },
        [&](int64_t c, Total sum) { totals[c] += sum; });
}

template <class Total> void launch_sums(struct backend *backend, Total *totals, tensor x) {
    launch(backend, add_columns<Total>, blocks_for(x.cols, WARP), COLUMN_THREADS,
           COLUMN_REDUCTION_BYTES<Total>, totals, x, x.rows, x.cols);
}

} // namespace

/* Beyond what ops.h asks, the totals may be fp32, for the norm's backward. */
void cuda_sum_columns(struct backend *backend, tensor totals, tensor x) {
    if (totals.type == DTYPE_F64)
        launch_sums(backend, static_cast<double *>(totals.data), x);
    else
        launch_sums(backend, static_cast<float *>(totals.data), x);
}
