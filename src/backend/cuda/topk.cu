/* topk.cu: top-k, and single logits, for decoding. */
#include "backend/cuda/logit_sums.cuh"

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

/* One token's logits, of which those above the floor among the first `choosable` are ranked. */
struct ranked_row {
    span columns;
    const float *logits;
    float floor;
    int32_t choosable;
};

/* The best of a thread's ranked logits that come after the one last taken. `see` gets all. */
template <class See>
DEVICE candidate best_of_thread(const ranked_row &row, candidate taken, See see) {
    candidate best = {row.floor, -1};
    walk(row.columns, threadIdx.x, blockDim.x, [&](int64_t c, auto n) {
        const auto logits = load(n, row.logits + c);
        see(logits);
        int32_t column = (int32_t)c;
        UNROLL for (const float logit : logits.at) {
            const candidate next = {logit, column++};
            if (next.column < row.choosable && comes_after(next, taken))
                best = better_of(best, next);
        }
    });
    return best;
}

/* Each thread offers the best of its own logits. Only the winner of a round has to look again. */
__global__ void __launch_bounds__(MOST_THREADS)
    top_logits(span columns, matrix<float> best, matrix<int32_t> ids, int64_t count,
               matrix<float> summary, matrix<float> logits, matrix<float> floors, int32_t first_id,
               int32_t choosable) {
    const int64_t token = blockIdx.x;
    const ranked_row row = {columns, logits.row(token),
                            floors.data ? *floors.row(token) : -INFINITY, choosable};
    logit_sums sums = {-INFINITY, 0, 0};
    candidate mine = best_of_thread(row, {INFINITY, -1}, [&](const auto &seen) {
        if (summary.data) sums = absorb(sums, seen);
    });
    if (summary.data) store_summary(summary.row(token), sums, 0);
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
            mine = best_of_thread(row, winner, [](const auto &) {});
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

void cuda_top_logits(struct backend *backend, const struct top_k *k) {
    const span columns = span_over(k->logits.cols, {k->logits});
    launch(backend, top_logits, blocks_for(k->best.rows, 1),
           threads_for(columns.pieces(), MOST_THREADS), BLOCK_REDUCTION_BYTES<logit_sums>, columns,
           k->best, k->ids, k->best.cols, tensor_is_empty(k->summary) ? tensor{} : k->summary,
           k->logits, tensor_is_empty(k->floors) ? tensor{} : k->floors, k->first_id, k->choosable);
}
