/* op_list.h: the ops of ops.h that compute, by name. A back end that has them all as PREFIX_name
 * declares them and fills its table from this list, so the linker finds any that it lacks. */
#pragma once
#include "backend/ops.h"

/* The type of the function that an op points to. */
#define OP_TYPE(name) __typeof__(*((struct backend_ops *)0)->name)

// clang-format off
/* These touch only a few elements, only call others, or serve only fp8, so the cpu back end takes
 * the reference's. */
#define FOR_EACH_LIGHT_OP(X) \
    X(replay) X(pool) X(pool_backward) X(map_vectors) X(map_vectors_backward) \
    X(spread_bias) X(spread_bias_backward) X(sum_columns) X(take_logits) X(cast)

#define FOR_EACH_HEAVY_OP(X) \
    X(zero) X(convert) X(add) X(multiply) X(multiply_heads) X(embed) X(embed_backward) \
    X(residual_norm) X(residual_norm_backward) X(activate) X(activate_backward) \
    X(scale_tokens) X(rms_norm) X(rms_norm_backward) X(rotate) X(cap_logits) \
    X(attend) X(attend_backward) X(attend_cached) X(scatter_rows) \
    X(jitter) X(route) X(route_backward) X(combine) X(combine_backward) \
    X(summarize_logits) X(token_loss) X(top_logits) \
    X(sum_squares) X(adamw) X(adafactor_sums) X(adafactor_moments) X(adafactor_step)

#define FOR_EACH_OP(X) FOR_EACH_LIGHT_OP(X) FOR_EACH_HEAVY_OP(X)
// clang-format on
