/* context.c: keeps the first failure of a CUDA or cuBLAS call. */
#include "backend/cuda/context.h"

static void keep_failure(struct backend *backend, const char *what, const char *reason) {
    struct cuda_context *context = cuda_context_of(backend);
    if (context->failure.code == STATUS_OK)
        context->failure =
            fail(STATUS_DEVICE, "%s failed on %s: %s.\nRun `t5mpi selftest` on that node.", what,
                 backend->description, reason);
}

bool cuda_check(struct backend *backend, cudaError_t error, const char *what) {
    if (error != cudaSuccess) keep_failure(backend, what, cudaGetErrorString(error));
    return error == cudaSuccess;
}

bool cuda_check_blas(struct backend *backend, cublasStatus_t error, const char *what) {
    if (error != CUBLAS_STATUS_SUCCESS) keep_failure(backend, what, cublasGetStatusString(error));
    return error == CUBLAS_STATUS_SUCCESS;
}
