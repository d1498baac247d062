/* context.h: the state of the cuda back end, for its own files and the NCCL transport. */
#pragma once
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/cuda_decoding.h"
#include "backend/cuda_sizes.h"

enum {
    CUDA_BF16_CAPABILITY = 80, /* Also the first with tf32. */
    CUDA_FP8_CAPABILITY = 89,
    CUDA_BLAS_WORKSPACE_BYTES = 32 << 20, /* What NVIDIA recommends for the largest cards. */
};

/* The shared memory of one SM, and how much of it the driver keeps for each resident block. */
struct sm_memory {
    size_t bytes, reserved_per_block;
};

struct cuda_context {
    cudaStream_t stream; /* Every op runs on it. */
    cublasHandle_t blas;
    cublasLtHandle_t blas_lt;
    void *blas_workspace; /* Of both. */
    int capability;       /* 75 for a T4, 90 for an H100. */
    struct sm_memory sm;
    cudaGraphExec_t *graphs;
    size_t graph_count, graph_capacity;
    status failure; /* The first one, which `finish` reports from then on. */
};

static inline struct cuda_context *cuda_context_of(const struct backend *backend) {
    return (struct cuda_context *)backend->state;
}

static inline int cuda_capability_of(const struct cudaDeviceProp *card) {
    return 10 * card->major + card->minor;
}

/* Keeps `error` for `finish` if it is the first failure; `what` names the call. True on success. */
bool cuda_check(struct backend *backend, cudaError_t error, const char *what);
/* The same for a call of cuBLAS. */
bool cuda_check_blas(struct backend *backend, cublasStatus_t error, const char *what);

#ifdef __cplusplus
}
#endif
