/* topk.cu: top-k, and single logits, for decoding. */
#include "backend/cuda/reduce.cuh"

namespace {

constexpr int MOST_THREADS = 512;

__global__ void take_logits(span pairs, float *taken, matrix<float> logits, int64_t cols,
                            const int32_t *rows, const int32_t *ids, int32_t first_id) {
    walk_row(pairs, [&](int64_t i, auto) {
        const int64_t column = (int64_t)ids[i] - first_id;
        const bool is_held = column >= 0 && column < cols;
        taken[i] = is_held ? logits.row(rows[i])[column] : 0;
        if (is_held) logits.row(rows[i])[column] = -INFINITY;
    });
}

struct candidate {
    float logit;
    int32_t column; /* -1 for none, which therefore beats a logit at the floor. */
};

/* `b` never wins when it is NaN. */
DEVICE candidate better_of(candidate a, candidate b) {
    return b.logit > a.logit || (b.logit == a.logit && b.column < a.column) ? b : a;
}

DEVICE bool comes_after(candidate a, candidate b) {
    return a.logit < b.logit || (a.logit == b.logit && a.column > b.column);
}

template <int N>
DEVICE candidate better_of(candidate best, const pack<N> &logits, int64_t first, candidate taken) {
    UNROLL for (int i = 0; i < N; i++) {
        const candidate next = {logits.at[i], (int32_t)first + i};
        if (comes_after(next, taken)) best = better_of(best, next);
    }
    return best;
}

/* The best of a thread's logits that are above the floor, and come after the one last taken. */
DEVICE candidate best_of_thread(span columns, const float *logits, float floor, candidate taken) {
    candidate best = {floor, -1};
    walk(columns, threadIdx.x, blockDim.x,
         [&](int64_t c, auto n) { best = better_of(best, load(n, logits + c), c, taken); });
    return best;
}

/* Each thread offers the best of its own logits. Only the winner of a round has to look again. */
__global__ void __launch_bounds__(MOST_THREADS)
    top_logits(span columns, matrix<float> best, matrix<int32_t> ids, int64_t count,
               matrix<float> logits, matrix<float> floors, int32_t first_id) {
    const int64_t token = blockIdx.x;
    const float floor = floors.data ? *floors.row(token) : -INFINITY;
    candidate mine = best_of_thread(columns, logits.row(token), floor, {INFINITY, -1});
    int64_t place = 0;
    for (; place < count; place++) {
        const candidate winner =
            reduce_block(mine, [](candidate a, candidate b) { return better_of(a, b); });
        if (winner.column < 0) break;
        if (threadIdx.x == 0) {
            best.row(token)[place] = winner.logit;
            ids.row(token)[place] = first_id + winner.column;
        }
        if (winner.column == mine.column && place + 1 < count)
            mine = best_of_thread(columns, logits.row(token), floor, winner);
    }
    for (place += threadIdx.x; place < count; place += blockDim.x) {
        best.row(token)[place] = -INFINITY;
        ids.row(token)[place] = -1;
    }
}

} // namespace

void cuda_take_logits(struct backend *backend, tensor taken, tensor logits, const int32_t *rows,
                      const int32_t *ids, int32_t first_id) {
    launch_rows(backend, take_logits, 1, span{taken.cols, 0}, static_cast<float *>(taken.data),
                logits, logits.cols, rows, ids, first_id);
}

void cuda_top_logits(struct backend *backend, tensor best, tensor ids, tensor logits, tensor floors,
                     int32_t first_id) {
    const span columns = span_over(logits.cols, {logits});
    launch(backend, top_logits, blocks_for(best.rows, 1),
           threads_for(columns.pieces(), MOST_THREADS), BLOCK_REDUCTION_BYTES<candidate>, columns,
           best, ids, best.cols, logits, tensor_is_empty(floors) ? tensor{} : floors, first_id);
}
