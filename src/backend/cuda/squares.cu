/* squares.cu: the norms of many tensors. */
#include "backend/cuda/batches.cuh"

namespace {

struct squared_tensor {
    const float *data;
    span elements;
};

__global__ void square_parts(batch<squared_tensor> tensors, batch_scratch *scratch) {
    const block_place place(tensors.map);
    const squared_tensor t = tensors.items[place.tensor];
    double sum = 0;
    place.walk_tensor(t.elements, [&](int64_t i, auto n) {
        const auto x = load(n, t.data + i);
        sum += (x * x).sum();
    });
    leave_part(scratch, sum);
}

__global__ void add_parts(double *sums, block_map map, const batch_scratch *scratch) {
    const int end = map.first_blocks[blockIdx.x + 1];
    double sum = 0;
    for (int i = map.first_blocks[blockIdx.x] + lane_index(); i < end; i += WARP)
        sum += scratch->parts[i];
    sum = warp_sum(sum);
    if (lane_index() == 0) sums[blockIdx.x] = sum;
}

} // namespace

void cuda_add_parts(struct backend *backend, double *sums, const block_map &map) {
    launch(backend, add_parts, blocks_for(map.count, 1), WARP, 0, sums, map,
           batch_scratch_of(backend));
}

void cuda_sum_squares(struct backend *backend, tensor squares, const tensor *tensors, int count) {
    const auto describe = [&](int i) {
        const tensor t = flattened(tensors[i]);
        return squared_tensor{floats_of(t), span_over(t.cols, {t})};
    };
    in_batches(count, describe, [&](batch<squared_tensor> &some, int first) {
        const dim3 grid = some.assign_elements();
        launch(backend, square_parts, grid, BATCH_THREADS, BLOCK_REDUCTION_BYTES<double>, some,
               batch_scratch_of(backend));
        cuda_add_parts(backend, static_cast<double *>(squares.data) + first, some.map);
    });
}
