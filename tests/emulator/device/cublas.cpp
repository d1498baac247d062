// cublas.cpp: cublasGemmEx and its batched form, with the real library's rules for their arguments.
#include "faults.hpp"
#include "ledger.hpp"
#include "machine.hpp"
#include "memory.hpp"
#include "product.hpp"
#include "report.hpp"
#include "runtime.hpp"
#include "streams.hpp"

#include <algorithm>

using namespace emulator;

struct cublasContext {
    int gpu;
    cudaStream_t stream = nullptr;
    int math_mode = CUBLAS_DEFAULT_MATH;
    size_t bytes = 0; // Of its kernels, which the first product loads.
};

#define BEGIN_BLAS_CALL(handle)                          \
    if (!(handle)) return CUBLAS_STATUS_NOT_INITIALIZED; \
    if (is_to_fail(__func__)) return CUBLAS_STATUS_EXECUTION_FAILED

namespace {

constexpr size_t KERNEL_BYTES = 64 * MIB;

Matrix stored(const void *data, cudaDataType type, int rows, int columns, int leading,
              bool transposed) {
    if (transposed) std::swap(rows, columns);
    return {static_cast<char *>(const_cast<void *>(data)), type, static_cast<size_t>(rows),
            static_cast<size_t>(columns), static_cast<size_t>(leading)};
}

bool is_supported(const Product &product) {
    if (product.a.type != product.b.type || product.a.is_fp8()) return false;
    if (product.c.type != product.a.type && product.c.type != CUDA_R_32F) return false;
    return product.a.type != CUDA_R_16BF || machine().card.major >= 8;
}

} // namespace

const char *cublasGetStatusString(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "CUBLAS_STATUS_EXECUTION_FAILED";
    }
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value) {
    *value = type == MAJOR_VERSION ? 13 : type == MINOR_VERSION ? 1 : 0;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    if (begin_call(__func__) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = new cublasContext{current_gpu()};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    await_device();
    return_bytes(handle->gpu, handle->bytes);
    delete handle;
    return is_to_fail(__func__) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    BEGIN_BLAS_CALL(handle);
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    BEGIN_BLAS_CALL(handle);
    if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
    require_device_memory(workspace, bytes, "cuBLAS's workspace");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    BEGIN_BLAS_CALL(handle);
    handle->math_mode = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t multiply(cublasHandle_t handle, cublasOperation_t op_a,
                               cublasOperation_t op_b, int m, int n, int k, const void *alpha,
                               const void *a, cudaDataType a_type, int lda, long long a_stride,
                               const void *b, cudaDataType b_type, int ldb, long long b_stride,
                               const void *beta, void *c, cudaDataType c_type, int ldc,
                               long long c_stride, int batch, cublasComputeType_t compute) {
    const bool transpose_a = op_a == CUBLAS_OP_T, transpose_b = op_b == CUBLAS_OP_T;
    if (m < 0 || n < 0 || k < 0 || batch < 0 || !alpha || !beta ||
        lda < std::max(1, transpose_a ? k : m) || ldb < std::max(1, transpose_b ? n : k) ||
        ldc < std::max(1, m))
        return CUBLAS_STATUS_INVALID_VALUE;
    const bool asks_tf32 =
        compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
        (compute == CUBLAS_COMPUTE_32F && handle->math_mode == CUBLAS_TF32_TENSOR_OP_MATH);
    Product product = {stored(a, a_type, m, k, lda, transpose_a),
                       stored(b, b_type, k, n, ldb, transpose_b),
                       stored(c, c_type, m, n, ldc, false),
                       transpose_a,
                       transpose_b,
                       asks_tf32 && machine().card.major >= 8,
                       *static_cast<const float *>(alpha),
                       *static_cast<const float *>(beta)};
    if (!is_supported(product)) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (m == 0 || n == 0 || batch == 0) return CUBLAS_STATUS_SUCCESS;
    product.a.stride = a_stride, product.b.stride = b_stride, product.c.stride = c_stride;
    product.batch = batch;
    const bool interleave = c_stride >= m && (batch - 1) * c_stride + m <= ldc;
    if (batch > 1 && !interleave && c_stride < (n - 1LL) * ldc + m)
        die("the results of a batch of matmuls overlap");
    if (handle->gpu != current_gpu() || !is_usable(handle->stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if (!take_bytes(handle->gpu, KERNEL_BYTES - handle->bytes)) return CUBLAS_STATUS_ALLOC_FAILED;
    handle->bytes = KERNEL_BYTES;
    queue_product(handle->stream, product);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t) {
    BEGIN_BLAS_CALL(handle);
    return multiply(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                    c, c_type, ldc, 0, 1, compute);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType a_type,
                                          int lda, long long a_stride, const void *b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void *beta, void *c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
    BEGIN_BLAS_CALL(handle);
    return multiply(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, a_stride, b, b_type, ldb,
                    b_stride, beta, c, c_type, ldc, c_stride, batch, compute);
}
