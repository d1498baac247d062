/* baseline.c: the vector code, for any processor. */
#include "backend/cpu/vector/table.h"

void cpu_multiply_int8_baseline(const struct block_product *p) { multiply_block(p, true); }

const struct backend_ops *const cpu_baseline_ops = &ops;
