/* logit_sums.cuh: the online softmax of a token's logits, for the loss and for top-k. */
#pragma once
#include "backend/cuda/reduce.cuh"

/* A part of one token's logits. */
struct logit_sums {
    float largest, exp_sum, sum;
};

/* What to subtract before exp, so that logits which are all -infinity give 0 and not NaN. */
DEVICE float shift_for(float largest) { return largest == -INFINITY ? 0.0f : largest; }

DEVICE logit_sums merge(logit_sums a, logit_sums b) {
    const float largest = fmaxf(a.largest, b.largest), shift = shift_for(largest);
    return {largest, a.exp_sum * expf(a.largest - shift) + b.exp_sum * expf(b.largest - shift),
            a.sum + b.sum};
}

template <int N> DEVICE pack<N> exponentials(const pack<N> &x) {
    return x.map([](float at) { return expf(at); });
}

template <int N> DEVICE logit_sums absorb(logit_sums so_far, const pack<N> &logits) {
    const float largest = fmaxf(so_far.largest, logits.largest()), shift = shift_for(largest);
    const float earlier = so_far.exp_sum * expf(so_far.largest - shift);
    return {largest, earlier + exponentials(logits - shift).sum(), so_far.sum + logits.sum()};
}

/* Merges the sums of a block's threads, all of which must call it. */
DEVICE void store_summary(float *summary, logit_sums sums, float label) {
    sums = reduce_block(sums, [](logit_sums a, logit_sums b) { return merge(a, b); });
    if (threadIdx.x > 0) return;
    summary[SUMMARY_MAX] = sums.largest;
    summary[SUMMARY_EXP_SUM] = sums.exp_sum;
    summary[SUMMARY_LABEL] = label;
    summary[SUMMARY_SUM] = sums.sum;
}
