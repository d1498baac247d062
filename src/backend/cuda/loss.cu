/* loss.cu: the cross-entropy and its gradient, each in one pass over the logits. */
#include "backend/cuda/logit_sums.cuh"

namespace {

constexpr int SUMMARY_THREADS = 256;

__global__ void apply_cap(span columns, matrix<float> logits, float cap) {
    float *row = logits.row(blockIdx.x);
    walk_row(columns, [&](int64_t c, auto n) {
        store(row + c,
              (load(n, row + c) * (1 / cap)).map([](float at) { return tanhf(at); }) * cap);
    });
}

__global__ void summarize(span columns, matrix<float> summary, matrix<float> logits,
                          const int32_t *labels, int32_t first_id) {
    const int64_t token = blockIdx.x;
    logit_sums sums = {-INFINITY, 0, 0};
    walk(columns, threadIdx.x, blockDim.x,
         [&](int64_t c, auto n) { sums = absorb(sums, load(n, logits.row(token) + c)); });
    const int64_t label = labels ? (int64_t)labels[token] - first_id : -1;
    store_summary(summary.row(token), sums,
                  label >= 0 && label < columns.count ? logits.row(token)[label] : 0);
}

struct loss_job {
    matrix<float> losses, logits, summaries;
    const int32_t *labels;
    int64_t tokens, gradient_cols;
    int32_t first_id, ranks;
    float on_label, on_every_entry; /* The two parts of the smoothed target. */
    float z_loss, weight;
    float inverse_cap; /* 0 for none. */

    loss_job(const token_loss *l, tensor d_logits)
        : losses(l->losses), logits(l->logits), summaries(l->summaries), labels(l->labels),
          tokens(l->losses.rows), gradient_cols(d_logits.cols), first_id(l->first_id),
          ranks(l->ranks), on_label((float)(1 - l->smoothing)),
          on_every_entry((float)(l->smoothing / l->vocab_size)), z_loss((float)l->z_loss),
          weight((float)l->weight), inverse_cap(l->cap ? (float)(1 / l->cap) : 0) {}
};

/* One token over the whole vocabulary. */
struct token_totals : logit_sums {
    float label;

    DEVICE token_totals(const loss_job &job, int64_t token)
        : logit_sums{-INFINITY, 0, 0}, label(0) {
        for (int rank = 0; rank < job.ranks; rank++) {
            const float *part = job.summaries.row(rank * job.tokens + token);
            static_cast<logit_sums &>(*this) =
                merge(*this, {part[SUMMARY_MAX], part[SUMMARY_EXP_SUM], part[SUMMARY_SUM]});
            label += part[SUMMARY_LABEL];
        }
    }
    DEVICE float z() const { return largest + logf(exp_sum); }
};

DEVICE void write_losses(const loss_job &job, int64_t token, const token_totals &totals) {
    const bool counts = job.labels[token] >= 0;
    /* The large terms cancel first, which keeps a small loss accurate. */
    const float cross_entropy = totals.largest - totals.label + logf(totals.exp_sum);
    const float z = totals.z();
    const float smoothed =
        job.on_every_entry == 0 ? 0 : (1 - job.on_label) * z - job.on_every_entry * totals.sum;
    const float objective = job.on_label * cross_entropy + smoothed + job.z_loss * z * z;
    job.losses.row(token)[LOSS_CROSS_ENTROPY] = counts ? cross_entropy : 0;
    job.losses.row(token)[LOSS_OBJECTIVE] = counts ? objective : 0;
}

template <int N> DEVICE pack<N> one_hot(pack_size<N>, int64_t place, float value) {
    return pack<N>::of([&](int i) { return place == i ? value : 0.0f; });
}

template <class T> __global__ void find_loss(span columns, matrix<T> d_logits, loss_job job) {
    const int64_t token = blockIdx.x;
    const token_totals totals(job, token);
    if (blockIdx.y == 0 && threadIdx.x == 0) write_losses(job, token, totals);

    const int32_t label = job.labels[token];
    const float per_exp = (1 + 2 * job.z_loss * totals.z()) / totals.exp_sum;
    T *gradient = d_logits.row(token);
    walk_row(columns, [&](int64_t c, auto n) {
        if (label < 0) return store(gradient + c, filled(n, 0));
        const auto target = one_hot(n, label - job.first_id - c, job.on_label) + job.on_every_entry;
        const auto logits = load(n, job.logits.row(token) + c), tangents = logits * job.inverse_cap;
        const auto d = (exponentials(logits - totals.largest) * per_exp - target) * job.weight;
        store(gradient + c, job.inverse_cap ? d - d * tangents * tangents : d);
    });
    walk_row({job.gradient_cols - columns.count, 0},
             [&](int64_t c, auto) { store(gradient + columns.count + c, 0.0f); });
}

} // namespace

void cuda_cap_logits(struct backend *backend, tensor logits, double cap) {
    launch_rows(backend, apply_cap, logits.rows, span_over(logits.cols, {logits}), logits, cap);
}

void cuda_summarize_logits(struct backend *backend, tensor summary, tensor logits,
                           const int32_t *labels, int32_t first_id) {
    const span columns = span_over(logits.cols, {logits});
    launch(backend, summarize, blocks_for(logits.rows, 1),
           threads_for(columns.pieces(), SUMMARY_THREADS), BLOCK_REDUCTION_BYTES<logit_sums>,
           columns, summary, logits, labels, first_id);
}

void cuda_token_loss(struct backend *backend, const struct token_loss *loss) {
    const bool has_gradient = loss->d_logits.rows > 0;
    const tensor d_logits = has_gradient ? loss->d_logits : tensor{};
    const span columns = span_over(has_gradient ? loss->logits.cols : 0, {loss->logits, d_logits});
    const loss_job job(loss, d_logits);
    with_element_type(backend->compute, [&](auto element) {
        launch_rows(backend, find_loss<decltype(element)>, job.tokens, columns, d_logits, job);
    });
}
