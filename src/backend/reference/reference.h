/* reference.h: the oracle's ops. Each follows its definition in ops.h element by element, in
 * double arithmetic on any element type, and rounds only what it stores. */
#pragma once
#include "backend/backend.h"

/* Declares reference_NAME with the type of that op. */
#define REFERENCE_OP(name) __typeof__(*((struct backend_ops *)0)->name) reference_##name

REFERENCE_OP(multiply);

REFERENCE_OP(zero);
REFERENCE_OP(convert);
REFERENCE_OP(add);
REFERENCE_OP(jitter);
REFERENCE_OP(embed);
REFERENCE_OP(embed_backward);
REFERENCE_OP(residual_norm);
REFERENCE_OP(residual_norm_backward);
REFERENCE_OP(activate);
REFERENCE_OP(activate_backward);
REFERENCE_OP(scatter_rows);

REFERENCE_OP(spread_bias);
REFERENCE_OP(spread_bias_backward);
REFERENCE_OP(attend);
REFERENCE_OP(attend_backward);
REFERENCE_OP(attend_cached);

REFERENCE_OP(route);
REFERENCE_OP(route_backward);
REFERENCE_OP(combine);
REFERENCE_OP(combine_backward);

REFERENCE_OP(summarize_logits);
REFERENCE_OP(token_loss);
REFERENCE_OP(sum_columns);
REFERENCE_OP(take_logits);
REFERENCE_OP(top_logits);

REFERENCE_OP(sum_squares);
REFERENCE_OP(adamw);
REFERENCE_OP(adafactor_sums);
REFERENCE_OP(adafactor_moments);
REFERENCE_OP(adafactor_step);

/* Copies between ordinary memory, and the wait for ops that have already run. */
REFERENCE_OP(upload);
REFERENCE_OP(finish);

static inline double square(double x) { return x * x; }

static inline void add_to(tensor t, int64_t row, int64_t col, double value) {
    tensor_set(t, row, col, tensor_get(t, row, col) + value);
}

/* What dropout multiplies the element at a global row and column by. */
static inline double dropout_factor(struct dropout dropout, struct dropout_salts salts, int64_t row,
                                    int64_t column) {
    const bool kept = dropout_keeps(dropout.threshold, dropout_code(salts.row, (uint32_t)row),
                                    dropout_code(salts.column, (uint32_t)column));
    return kept ? dropout.scale : 0;
}
