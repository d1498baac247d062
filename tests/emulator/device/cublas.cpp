// cublas.cpp: cublasGemmEx, with the real library's rules for its arguments.
#include "cublas_v2.h"
#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "faults.hpp"
#include "ledger.hpp"
#include "machine.hpp"
#include "memory.hpp"
#include "report.hpp"
#include "runtime.hpp"
#include "streams.hpp"

#include <algorithm>
#include <vector>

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

constexpr size_t STRIP = 8, KERNEL_BYTES = 64 * MIB;

// Column-major, as it is stored.
struct Matrix {
    char *data;
    cudaDataType type;
    size_t rows, columns, leading;

    size_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
    char *at(size_t row, size_t column) const {
        return data + (column * leading + row) * element_bytes();
    }
    float get(size_t row, size_t column) const {
        if (type == CUDA_R_32F) return *reinterpret_cast<float *>(at(row, column));
        if (type == CUDA_R_16F) return __half2float(*reinterpret_cast<__half *>(at(row, column)));
        return __bfloat162float(*reinterpret_cast<__nv_bfloat16 *>(at(row, column)));
    }
    float rounded(float x) const {
        if (type == CUDA_R_16F) return __half2float(__float2half_rn(x));
        return type == CUDA_R_32F ? x : __bfloat162float(__float2bfloat16_rn(x));
    }
    void set(size_t row, size_t column, float x) const {
        if (type == CUDA_R_32F)
            *reinterpret_cast<float *>(at(row, column)) = x;
        else if (type == CUDA_R_16F)
            *reinterpret_cast<__half *>(at(row, column)) = __float2half_rn(x);
        else
            *reinterpret_cast<__nv_bfloat16 *>(at(row, column)) = __float2bfloat16_rn(x);
    }
};

struct Product {
    Matrix a, b, c;
    bool transpose_a, transpose_b, tf32;
    float alpha, beta;
};

Matrix stored(const void *data, cudaDataType type, int rows, int columns, int leading,
              bool transposed) {
    if (transposed) std::swap(rows, columns);
    return {static_cast<char *>(const_cast<void *>(data)), type, static_cast<size_t>(rows),
            static_cast<size_t>(columns), static_cast<size_t>(leading)};
}

void require_on_device(const Matrix &matrix, const char *what) {
    if (matrix.rows == 0 || matrix.columns == 0) return;
    const char *end = matrix.at(matrix.rows, matrix.columns - 1);
    require_device_memory(matrix.data, static_cast<size_t>(end - matrix.data), what);
    if (reinterpret_cast<uintptr_t>(matrix.data) % matrix.element_bytes() != 0)
        die("%s is misaligned", what);
}

// Keeps 10 bits of the fraction, rounding to nearest with ties away from zero.
float to_tf32(float x) {
    return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu) : x;
}

// Cuts the matrix, or its transpose, into strips of STRIP rows, the last one filled up with zeros.
// Each strip is column-major.
std::vector<float> in_strips(const Matrix &matrix, bool transposed, bool tf32) {
    const size_t rows = transposed ? matrix.columns : matrix.rows;
    const size_t columns = transposed ? matrix.rows : matrix.columns;
    std::vector<float> values((rows + STRIP - 1) / STRIP * STRIP * columns);
    for (size_t row = 0; row < rows; row++) {
        float *to = values.data() + row / STRIP * STRIP * columns + row % STRIP;
        for (size_t column = 0; column < columns; column++)
            to[column * STRIP] = transposed ? matrix.get(column, row) : matrix.get(row, column);
    }
    if (tf32) std::transform(values.begin(), values.end(), values.begin(), to_tf32);
    return values;
}

using Floats = float __attribute__((vector_size(STRIP * sizeof(float))));

void round_square(Floats (&sums)[STRIP], const Matrix &c) {
    for (Floats &column : sums)
        for (size_t i = 0; i < STRIP; i++) column[i] = c.rounded(column[i]);
}

// Computes the square of C at (row, column) from a strip of A and one of B's transpose.
void multiply_strips(const Product &product, size_t row, size_t column, const float *a,
                     const float *b, size_t inner) {
    const Matrix c = product.c;
    const Rounding rounding = product.beta == 0 ? Rounding::ONCE : machine().rounding;
    Floats sums[STRIP] = {};
    for (size_t k = 0; k < inner; k++) {
        Floats a_column;
        memcpy(&a_column, a + k * STRIP, sizeof a_column);
        for (size_t j = 0; j < STRIP; j++) sums[j] += a_column * b[k * STRIP + j];
        if (rounding == Rounding::ALWAYS) round_square(sums, c);
    }
    float square[STRIP][STRIP];
    memcpy(square, sums, sizeof square);
    for (size_t j = 0; j < std::min(STRIP, c.columns - column); j++)
        for (size_t i = 0; i < std::min(STRIP, c.rows - row); i++) {
            const float kept = product.beta == 0 ? 0 : product.beta * c.get(row + i, column + j);
            const float added = product.alpha * square[j][i];
            c.set(row + i, column + j,
                  (rounding == Rounding::TWICE ? c.rounded(added) : added) + kept);
        }
}

void multiply(const Product &product) {
    const std::vector<float> a = in_strips(product.a, product.transpose_a, product.tf32);
    const std::vector<float> b = in_strips(product.b, !product.transpose_b, product.tf32);
    const size_t inner = product.transpose_a ? product.a.rows : product.a.columns;
    for (size_t column = 0; column < product.c.columns; column += STRIP)
        for (size_t row = 0; row < product.c.rows; row += STRIP)
            multiply_strips(product, row, column, a.data() + row * inner, b.data() + column * inner,
                            inner);
}

bool is_supported(const Product &product) {
    if (product.a.type != product.b.type) return false;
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

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t) {
    BEGIN_BLAS_CALL(handle);
    const bool transpose_a = op_a == CUBLAS_OP_T, transpose_b = op_b == CUBLAS_OP_T;
    if (m < 0 || n < 0 || k < 0 || !alpha || !beta || lda < std::max(1, transpose_a ? k : m) ||
        ldb < std::max(1, transpose_b ? n : k) || ldc < std::max(1, m))
        return CUBLAS_STATUS_INVALID_VALUE;
    const bool asks_tf32 =
        compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
        (compute == CUBLAS_COMPUTE_32F && handle->math_mode == CUBLAS_TF32_TENSOR_OP_MATH);
    const Product product = {stored(a, a_type, m, k, lda, transpose_a),
                             stored(b, b_type, k, n, ldb, transpose_b),
                             stored(c, c_type, m, n, ldc, false),
                             transpose_a,
                             transpose_b,
                             asks_tf32 && machine().card.major >= 8,
                             *static_cast<const float *>(alpha),
                             *static_cast<const float *>(beta)};
    if (!is_supported(product)) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (m == 0 || n == 0) return CUBLAS_STATUS_SUCCESS;
    if (handle->gpu != current_gpu() || !is_usable(handle->stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    require_on_device(product.a, "cublasGemmEx's A");
    require_on_device(product.b, "cublasGemmEx's B");
    require_on_device(product.c, "cublasGemmEx's C");
    if (!take_bytes(handle->gpu, KERNEL_BYTES - handle->bytes)) return CUBLAS_STATUS_ALLOC_FAILED;
    handle->bytes = KERNEL_BYTES;
    counts.products++;
    enqueue(handle->stream, [product] { multiply(product); });
    return CUBLAS_STATUS_SUCCESS;
}
