/* kernels.h: the cuda back end's ops, each named cuda_ and its name in ops.h. */
#pragma once
#include "backend/cuda/context.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/op_list.h"

#define CUDA_OP(name) OP_TYPE(name) cuda_##name;
FOR_EACH_OP(CUDA_OP)

/* The compute capability that the code which this GPU would run was written for. */
cudaError_t cuda_kernels_capability(int *capability);

#ifdef __cplusplus
}
#endif
