/* counting.h: a back end for dry runs. It computes nothing and touches no memory, and adds up what
 * its ops would have cost. */
#pragma once
#include "backend/backend.h"

struct op_counts {
    const struct backend *real;
    double flops;             /* Of matmuls and attention. */
    struct workload workload; /* Without `sequences` and `longest`, which the data decides. */
    int64_t widest_matmuls[2];
};

/* It has the element types and the sizes of `real`, and fills `counts`. It needs no destroying. */
struct backend backend_counting(const struct backend *real, struct op_counts *counts);
struct workload op_counts_workload(const struct op_counts *counts);
