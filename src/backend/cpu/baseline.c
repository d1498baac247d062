/* baseline.c: the vector code, for any processor. */
#include "backend/cpu/vector/table.h"

const struct backend_ops *const cpu_baseline_ops = &ops;
