/* matmul.h: the ways to ask the libraries for a matmul that is not empty. Each only queues it. */
#pragma once
#include "backend/cuda/context.h"

cublasStatus_t cuda_multiply_by_default(const struct backend *backend, const struct matmul *matmul);
/* Through cuBLASLt, which chooses for itself if `algorithm` is NULL. Every row of every tensor must
 * be aligned to 16 bytes. */
cublasStatus_t cuda_multiply_with(const struct backend *backend, const struct matmul *matmul,
                                  const cublasLtMatmulAlgo_t *algorithm);
/* Up to `most` algorithms for cuda_multiply_with, none of which rounds a partial sum. */
cublasStatus_t cuda_list_algorithms(const struct backend *backend, const struct matmul *matmul,
                                    cublasLtMatmulHeuristicResult_t *found, int most, int *count);
