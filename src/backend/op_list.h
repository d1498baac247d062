/* op_list.h: the ops of ops.h that compute, by name. A back end that has them all as PREFIX_name
 * declares them and fills its table from this list, so the linker finds any that it lacks. */
#pragma once
#include "backend/ops.h"

/* The type of the function that an op points to. */
#define OP_TYPE(name) __typeof__(*((struct backend_ops *)0)->name)

// clang-format off
#define FOR_EACH_OP(X) \
    X(zero) X(convert) X(add) X(multiply) X(embed) X(embed_backward) \
    X(residual_norm) X(residual_norm_backward) X(activate) X(activate_backward) \
    X(spread_bias) X(spread_bias_backward) X(attend) X(attend_backward) \
    X(jitter) X(route) X(route_backward) X(combine) X(combine_backward) \
    X(summarize_logits) X(token_loss) X(sum_columns) \
    X(sum_squares) X(adamw) X(adafactor_sums) X(adafactor_moments) X(adafactor_step) \
    X(scatter_rows) X(attend_cached) X(take_logits) X(top_logits)
// clang-format on
