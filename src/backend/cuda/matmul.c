/* matmul.c: matmuls, through cuBLAS. */
#include "backend/cuda/kernels.h"

static cudaDataType_t type_of(tensor t) {
    return t.type == DTYPE_BF16 ? CUDA_R_16BF : t.type == DTYPE_F16 ? CUDA_R_16F : CUDA_R_32F;
}

static cublasOperation_t operation(bool transposed) {
    return transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/* cuBLAS wants at least the width, even of a single row. */
static int leading_dimension(tensor t) { return (int)max_of(t.stride, t.cols); }

static void write_zeros(struct backend *backend, tensor c) {
    const size_t size = dtype_size(c.type);
    cuda_check(backend,
               cudaMemset2DAsync(c.data, (size_t)leading_dimension(c) * size, 0,
                                 (size_t)c.cols * size, (size_t)c.rows,
                                 cuda_context_of(backend)->stream),
               "cudaMemset2DAsync");
}

/* cuBLAS is column-major, so it is asked for the transpose: c' = op(b)' op(a)'. */
void cuda_multiply(struct backend *backend, const struct matmul *matmul) {
    const tensor a = matmul->a, b = matmul->b, c = matmul->c;
    const int64_t inner = matmul->transpose_a ? a.rows : a.cols;
    if (tensor_is_empty(c)) return;
    if (inner == 0) { /* cuBLAS refuses operands with no columns. */
        if (!matmul->accumulate) write_zeros(backend, c);
        return;
    }
    const float alpha = (float)matmul->alpha, beta = matmul->accumulate ? 1 : 0;
    const cublasComputeType_t arithmetic = backend->request.precision == PRECISION_TF32
                                               ? CUBLAS_COMPUTE_32F_FAST_TF32
                                               : CUBLAS_COMPUTE_32F;
    const cublasStatus_t result = cublasGemmEx(
        cuda_context_of(backend)->blas, operation(matmul->transpose_b),
        operation(matmul->transpose_a), (int)c.cols, (int)c.rows, (int)inner, &alpha, b.data,
        type_of(b), leading_dimension(b), a.data, type_of(a), leading_dimension(a), &beta, c.data,
        type_of(c), leading_dimension(c), arithmetic, CUBLAS_GEMM_DEFAULT);
    cuda_check_blas(backend, result, "cublasGemmEx");
}
