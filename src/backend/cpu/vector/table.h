/* table.h: the op table of one instruction set. Ops that touch only a few elements, or only copy,
 * are the reference's. */
#pragma once
#include "backend/cpu/vector/attention.h"
#include "backend/cpu/vector/decoding.h"
#include "backend/cpu/vector/layers.h"
#include "backend/cpu/vector/loss.h"
#include "backend/cpu/vector/matmul.h"
#include "backend/cpu/vector/optimizers.h"
#include "backend/cpu/vector/routing.h"

static size_t scratch_bytes(const struct backend *backend, const struct workload *w) {
    const int64_t needs[] = {
        layers_scratch(backend, w->width),
        matmul_scratch(backend, max_of(w->tokens, max_of(w->width, w->vocab))),
        attention_scratch(backend, w->longest, w->head_size, w->heads * (2 * w->max_distance + 1)),
        decoding_scratch(backend, w->head_size),
        optimizer_scratch(backend),
    };
    int64_t floats = 0;
    for (size_t i = 0; i < COUNT_OF(needs); i++) floats = max_of(floats, needs[i]);
    return (size_t)floats * sizeof(float);
}

static const struct backend_ops ops = {
    .destroy = cpu_destroy,
    .scratch_bytes = scratch_bytes,
    .allocate = cpu_allocate,
    .release = reference_release,
    .upload = reference_upload,
    .download = reference_upload,
    .finish = cpu_finish,
    .zero = zero,
    .convert = convert,
    .add = add,
    .multiply = multiply,
    .embed = embed,
    .embed_backward = embed_backward,
    .residual_norm = residual_norm,
    .residual_norm_backward = residual_norm_backward,
    .activate = activate,
    .activate_backward = activate_backward,
    .spread_bias = reference_spread_bias,
    .spread_bias_backward = reference_spread_bias_backward,
    .attend = attend,
    .attend_backward = run_attention,
    .jitter = jitter,
    .route = route,
    .route_backward = route_backward,
    .combine = combine,
    .combine_backward = combine_backward,
    .summarize_logits = summarize_logits,
    .token_loss = token_loss,
    .sum_columns = reference_sum_columns,
    .sum_squares = sum_squares,
    .adamw = adamw,
    .adafactor_sums = adafactor_sums,
    .adafactor_moments = adafactor_moments,
    .adafactor_step = adafactor_step,
    .scatter_rows = reference_scatter_rows,
    .attend_cached = attend_cached,
    .take_logits = reference_take_logits,
    .top_logits = top_logits,
};
