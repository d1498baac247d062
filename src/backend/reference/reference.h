/* reference.h: the oracle's ops. Each follows its definition in ops.h element by element, in
 * double arithmetic on any element type, and rounds only what it stores. */
#pragma once
#include "backend/backend.h"
#include "backend/op_list.h"

#define REFERENCE_OP(name) OP_TYPE(name) reference_##name;
FOR_EACH_OP(REFERENCE_OP)
REFERENCE_OP(release)
/* Copies between ordinary memory, in either direction. */
REFERENCE_OP(upload)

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

/* The part of attend_cached that writes new_k and new_v to the cache. */
void reference_store_new_keys(const struct cached_attention *a);
