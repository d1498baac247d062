// product.hpp: the arithmetic of a matmul, for cuBLAS and cuBLASLt.
#pragma once
#include "cublas_v2.h"
#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "cuda_fp8.h"

#include <initializer_list>

namespace emulator {

// Column-major, as it is stored.
struct Matrix {
    char *data;
    cudaDataType type;
    size_t rows, columns, leading;
    long long stride = 0; // In elements, to the next matrix of a batch.

    bool is_fp8() const { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
    size_t element_bytes() const { return type == CUDA_R_32F ? 4 : is_fp8() ? 1 : 2; }
    char *at(size_t row, size_t column) const {
        return data + (column * leading + row) * element_bytes();
    }
    float get(size_t row, size_t column) const {
        if (type == CUDA_R_32F) return *reinterpret_cast<float *>(at(row, column));
        if (is_fp8())
            return fp8_value(*reinterpret_cast<uint8_t *>(at(row, column)),
                             type == CUDA_R_8F_E4M3 ? __NV_E4M3 : __NV_E5M2);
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
    bool sums_backwards = false;
    bool is_coarse = false; // Cuts each sum to 16ths, which only whole numbers do not show.
    double slowness = 1;    // Beside cublasGemmEx, on the emulated clock.
    int batch = 1;

    Product in_batch(int index) const {
        Product part = *this;
        for (Matrix *matrix : {&part.a, &part.b, &part.c})
            matrix->data +=
                index * matrix->stride * static_cast<long long>(matrix->element_bytes());
        return part;
    }
    size_t inner() const { return transpose_a ? a.rows : a.columns; }
};

// Aborts unless all three matrices are in device memory.
void queue_product(cudaStream_t stream, const Product &product);

} // namespace emulator
