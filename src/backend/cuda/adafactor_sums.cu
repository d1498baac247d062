/* adafactor_sums.cu: the sums of squared gradients along rows, along columns and in all, in one
 * pass.
 *
 * A block takes a tile of a gradient and leaves the tile's sums in scratch memory, where a second
 * kernel adds them up. Tiles are numbered row by row, and taken in rounds of as many as the scratch
 * memory holds. Each sum goes on from tile to tile, so the rounds do not change its bits. */
#include "backend/cuda/batches.cuh"

namespace {

constexpr int TILE_ROWS = CUDA_SUMS_TILE_ROWS, TILE_COLS = CUDA_SUMS_TILE_COLS;
constexpr int WARPS = BATCH_THREADS / WARP, LANE_PACKS = TILE_COLS / (WARP * PACK);

struct tile_sums {
    float rows[TILE_ROWS], columns[TILE_COLS];
};

struct summed_tensor {
    const float *grad;
    float *row_sums, *column_sums; /* The shard's entries; NULL unless it is factored. */
    int32_t rows, cols;
    bool is_aligned; /* In every row. */
};

using summed_batch = batch<summed_tensor>;
static_assert(summed_batch::CAPACITY == CUDA_SQUARES_BATCH);

summed_tensor describe(const update &u) {
    summed_tensor t = {
        floats_of(u.grad),       nullptr, nullptr, (int32_t)u.grad.rows, (int32_t)u.grad.cols,
        rows_are_aligned(u.grad)};
    if (tensor_is_empty(u.row)) return t;
    t.row_sums = floats_of(u.row_sums) + u.first_row;
    t.column_sums = floats_of(u.column_sums) + u.first_col;
    return t;
}

/* A shard with no rows still has a row of tiles, to write its columns' zeros; and likewise. */
int64_t tiles_of(const summed_tensor &t) {
    if (!t.row_sums) return 0;
    return max_of(divide_up(t.rows, TILE_ROWS), 1) * max_of(divide_up(t.cols, TILE_COLS), 1);
}

/* A block's tile, in a round that begins at tile `first` of the batch. */
struct tile {
    block_place place;
    summed_tensor t;
    int across; /* Tiles side by side. */
    int first_row, first_col, rows, cols;

    DEVICE tile(const summed_batch &tensors, int first)
        : place(tensors.map, first), t(tensors.items[place.tensor]),
          across(max(t.cols - 1, 0) / TILE_COLS + 1), first_row(place.block / across * TILE_ROWS),
          first_col(place.block % across * TILE_COLS), rows(min(t.rows - first_row, TILE_ROWS)),
          cols(min(t.cols - first_col, TILE_COLS)) {}

    /* Zeros past the tile's last column. */
    DEVICE pack<PACK> read(int row, int column) const {
        const int64_t at = (int64_t)(first_row + row) * t.cols + first_col + column;
        if (t.is_aligned && column + PACK <= cols) return load(pack_size<PACK>{}, t.grad + at);
        return pack<PACK>::of([&](int i) { return column + i < cols ? t.grad[at + i] : 0; });
    }
};

/* The warps take the rows in turn, and a lane keeps the sums of its own columns. */
__global__ void __launch_bounds__(BATCH_THREADS)
    sum_tiles(summed_batch tensors, int first, tile_sums *scratch) {
    const tile own(tensors, first);
    tile_sums &sums = scratch[blockIdx.x];
    const int warp = warp_index();
    const auto column_of = [](int p) { return (p * WARP + lane_index()) * PACK; };
    pack<PACK> columns[LANE_PACKS];
    for (int row = warp; row < own.rows; row += WARPS) {
        pack<PACK> g[LANE_PACKS];
        UNROLL for (int p = 0; p < LANE_PACKS; p++) g[p] = own.read(row, column_of(p));
        float sum = 0;
        UNROLL for (int p = 0; p < LANE_PACKS; p++) {
            columns[p] = columns[p] + g[p] * g[p];
            sum += (g[p] * g[p]).sum();
        }
        sum = warp_sum(sum);
        if (lane_index() == 0) sums.rows[row] = sum;
    }
    float *of_warps = reinterpret_cast<float *>(shared_memory());
    UNROLL for (int p = 0; p < LANE_PACKS; p++) {
        UNROLL for (int i = 0; i < PACK; i++) {
            of_warps[warp * TILE_COLS + column_of(p) + i] = columns[p].at[i];
        }
    }
    __syncthreads();
    for (int column = (int)threadIdx.x; column < own.cols; column += BATCH_THREADS) {
        float sum = 0;
        UNROLL for (int w = 0; w < WARPS; w++) sum += of_warps[w * TILE_COLS + column];
        sums.columns[column] = sum;
    }
}

/* Of the round's tiles that share rows, or columns, the first adds up the sums of all. */
__global__ void add_tiles(summed_batch tensors, int first, const tile_sums *scratch) {
    const tile own(tensors, first);
    const int slot = (int)blockIdx.x, slots_left = (int)gridDim.x - slot;
    if (own.first_col == 0 || slot == 0) {
        const int end = min(own.across - own.first_col / TILE_COLS, slots_left);
        float *totals = own.t.row_sums + own.first_row;
        for (int row = (int)threadIdx.x; row < own.rows; row += BATCH_THREADS) {
            float sum = own.first_col == 0 ? 0 : totals[row];
            for (int i = 0; i < end; i++) sum += scratch[slot + i].rows[row];
            totals[row] = sum;
        }
    }
    if (own.first_row == 0 || slot < own.across) {
        const int end = min(own.place.blocks - own.place.block, slots_left);
        float *totals = own.t.column_sums + own.first_col;
        for (int column = (int)threadIdx.x; column < own.cols; column += BATCH_THREADS) {
            float sum = own.first_row == 0 ? 0 : totals[column];
            for (int i = 0; i < end; i += own.across) sum += scratch[slot + i].columns[column];
            totals[column] = sum;
        }
    }
}

/* A block for each tensor. Those that are not factored are narrow, so one block can read them. */
__global__ void add_all(double *squares, summed_batch tensors) {
    const summed_tensor t = tensors.items[blockIdx.x];
    double sum = 0;
    if (t.row_sums) {
        for (int row = (int)threadIdx.x; row < t.rows; row += BATCH_THREADS) sum += t.row_sums[row];
    } else {
        const int64_t count = (int64_t)t.rows * t.cols;
        const span elements = {count, t.is_aligned ? count - count % PACK : 0};
        walk(elements, threadIdx.x, BATCH_THREADS, [&](int64_t i, auto n) {
            const auto g = load(n, t.grad + i);
            sum += (g * g).sum();
        });
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) squares[blockIdx.x] = sum;
}

} // namespace

void cuda_adafactor_sums(struct backend *backend, tensor squares, const struct update *updates,
                         int count) {
    tile_sums *scratch = static_cast<tile_sums *>(backend->scratch);
    const int room = (int)(backend->scratch_bytes / sizeof(tile_sums));
    REQUIRE(room > 0);
    const auto describe_one = [&](int i) { return describe(updates[i]); };
    in_batches(count, describe_one, [&](summed_batch &some, int first_tensor) {
        const int tiles = (int)some.assign_blocks(tiles_of).x;
        for (int first = 0; first < tiles; first += room) {
            const dim3 round = blocks_for(min_of(room, tiles - first), 1);
            launch(backend, sum_tiles, round, BATCH_THREADS, WARPS * TILE_COLS * sizeof(float),
                   some, first, scratch);
            launch(backend, add_tiles, round, BATCH_THREADS, 0, some, first, scratch);
        }
        launch(backend, add_all, blocks_for(some.map.count, 1), BATCH_THREADS,
               BLOCK_REDUCTION_BYTES<double>, static_cast<double *>(squares.data) + first_tensor,
               some);
    });
}
