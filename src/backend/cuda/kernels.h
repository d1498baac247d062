/* kernels.h: the cuda back end's ops, each named cuda_ and its name in ops.h. */
#pragma once
#include "backend/cuda/context.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/attention.h"
#include "backend/op_list.h"

#define CUDA_OP(name) OP_TYPE(name) cuda_##name;
FOR_EACH_OP(CUDA_OP)

/* The attend_cached of an op that cuda_is_absorbed, with aligned rows. */
void cuda_attend_absorbed(struct backend *backend, const struct cached_attention *attention);

/* For tuning. Fills x, gaps too, with seeded values: small whole numbers, or any from -1 to 1. */
void cuda_fill_for_trial(struct backend *backend, tensor x, uint64_t seed, bool whole);
/* Waits, and returns a hash of x's bits, gaps too. It needs the optimizers' scratch memory. */
uint64_t cuda_hash(struct backend *backend, tensor x);

/* The compute capability that the code which this GPU would run was written for. */
cudaError_t cuda_kernels_capability(int *capability);

#ifdef __cplusplus
}
#endif
