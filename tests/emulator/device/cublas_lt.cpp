// cublas_lt.cpp: cublasLtMatmul, with the rules for fp8 that an H100 showed, and a list of
// algorithms of which most must not be chosen.
#include "cublasLt.h"
#include "faults.hpp"
#include "machine.hpp"
#include "memory.hpp"
#include "product.hpp"
#include "report.hpp"
#include "runtime.hpp"
#include "streams.hpp"

#include <algorithm>
#include <unistd.h>

using namespace emulator;

struct cublasLtContext {
    int gpu;
};

struct cublasLtMatmulDescOpaque {
    cublasComputeType_t compute;
    int32_t first = CUBLAS_OP_N, second = CUBLAS_OP_N;
};

struct cublasLtMatrixLayoutOpaque {
    Matrix matrix;
};

struct cublasLtMatmulPreferenceOpaque {
    uint64_t workspace = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK, alignments[4] = {256, 256, 256, 256};
};

namespace {

constexpr size_t WORKSPACE_BYTES = MIB; // That every listed algorithm needs.

// The sound one is not listed for weights' gradients.
enum Kind : uint64_t { DECLINED, BARELY_FASTER, WRONG, UNREPEATABLE, SOUND, ROUNDING, KINDS };
constexpr double SLOWNESS[KINDS] = {0.1, 0.98, 0.7, 0.8, 0.9, 0.6};
// The words of an algorithm. It serves only the matmul and the card that it was listed for.
enum Word { KIND, ROWS, COLUMNS, INNER, LEADING, FORM, ALIGNMENT, CARD };

template <class T> cublasStatus_t set(T &member, const void *value, size_t bytes) {
    if (!value || bytes != sizeof member) return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&member, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

template <class T> cublasStatus_t destroy(T *descriptor) {
    delete descriptor;
    return CUBLAS_STATUS_SUCCESS;
}

Product product_of(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                   cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c) {
    return {a->matrix,
            b->matrix,
            c->matrix,
            operation->first == CUBLAS_OP_T,
            operation->second == CUBLAS_OP_T,
            operation->compute == CUBLAS_COMPUTE_32F_FAST_TF32 && machine().card.major >= 8,
            1,
            0};
}

bool is_aligned(const Matrix &matrix, size_t bytes) {
    return reinterpret_cast<uintptr_t>(matrix.data) % bytes == 0 &&
           matrix.leading * matrix.element_bytes() % 16 == 0;
}

cublasStatus_t check(const Product &p) {
    if ((p.transpose_a ? p.a.columns : p.a.rows) != p.c.rows ||
        (p.transpose_b ? p.b.rows : p.b.columns) != p.c.columns ||
        (p.transpose_b ? p.b.columns : p.b.rows) != p.inner())
        return CUBLAS_STATUS_INVALID_VALUE;
    bool is_supported = p.a.type == p.b.type && (p.c.type == p.a.type || p.c.type == CUDA_R_32F) &&
                        (p.a.type != CUDA_R_16BF || machine().card.major >= 8);
    if (p.a.is_fp8())
        is_supported = machine().card.has_fp8() && p.b.is_fp8() && !p.c.is_fp8() &&
                       (p.a.type == CUDA_R_8F_E4M3 || p.b.type == CUDA_R_8F_E4M3) &&
                       p.transpose_a && !p.transpose_b && p.inner() % 16 == 0 &&
                       p.c.rows % 8 == 0 && is_aligned(p.a, 16) && is_aligned(p.b, 16) &&
                       is_aligned(p.c, 16);
    return is_supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasLtMatmulAlgo_t algorithm_for(const Product &p, uint64_t kind, uint64_t alignment) {
    const uint64_t form =
        p.a.type * 256u + p.c.type * 8u + p.tf32 * 4u + p.transpose_a * 2u + p.transpose_b;
    // The last word has its top bit set, which a file must keep too.
    return {{kind, p.c.rows, p.c.columns, p.inner(),
             p.a.leading << 40 | p.b.leading << 20 | p.c.leading, form, alignment,
             ~uint64_t{machine().card.memory}}};
}

cublasStatus_t apply(Product &p, const cublasLtMatmulAlgo_t &algorithm, size_t workspace_bytes) {
    static bool every_other;
    const uint64_t kind = algorithm.data[KIND], alignment = algorithm.data[ALIGNMENT];
    const cublasLtMatmulAlgo_t listed = algorithm_for(p, kind, alignment);
    if (kind == DECLINED || kind >= KINDS || memcmp(&listed, &algorithm, sizeof listed) != 0)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (workspace_bytes < WORKSPACE_BYTES) return CUBLAS_STATUS_INVALID_VALUE;
    if (!is_aligned(p.a, alignment) || !is_aligned(p.b, alignment) || !is_aligned(p.c, alignment))
        die("a matrix is less aligned than its algorithm was listed for");
    if (kind == ROUNDING) die("an algorithm that rounds partial sums was tried");
    p.slowness = SLOWNESS[kind];
    p.sums_backwards = kind == SOUND;
    p.is_coarse = kind == UNREPEATABLE && (every_other = !every_other);
    if (kind == WRONG) p.c.columns--;
    return CUBLAS_STATUS_SUCCESS;
}

} // namespace

size_t cublasLtGetVersion() { return 130100; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    if (begin_call(__func__) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = new cublasLtContext{current_gpu()};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
    if (scale != CUDA_R_32F) return CUBLAS_STATUS_INVALID_VALUE;
    *operation = new cublasLtMatmulDescOpaque{compute};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
    return set(attribute == CUBLASLT_MATMUL_DESC_TRANSA ? operation->first : operation->second,
               value, bytes);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
    return destroy(operation);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
    if (rows == 0 || columns == 0 || leading < static_cast<int64_t>(rows))
        return CUBLAS_STATUS_INVALID_VALUE;
    *layout = new cublasLtMatrixLayoutOpaque{
        {nullptr, type, rows, columns, static_cast<size_t>(leading)}};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    return destroy(layout);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
    *preference = new cublasLtMatmulPreferenceOpaque;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(preference->workspace, value, bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return set(preference->reductions, value, bytes);
    return set(preference->alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
               value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
    return destroy(preference);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int most,
                                              cublasLtMatmulHeuristicResult_t *found, int *count) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (most <= 0 || is_to_fail(__func__)) return CUBLAS_STATUS_INVALID_VALUE;
    const Product product = product_of(operation, a, b, c);
    if (const cublasStatus_t refusal = check(product)) return refusal;
    const uint32_t alignment =
        *std::max_element(preference->alignments, preference->alignments + 4);
    *count = 0;
    for (uint64_t kind = 0;
         kind < KINDS && *count < most && preference->workspace >= WORKSPACE_BYTES; kind++) {
        if (kind == SOUND && product.transpose_b) continue;
        if (kind == ROUNDING && !(preference->reductions & CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE))
            continue;
        found[(*count)++] = {algorithm_for(product, kind, alignment), WORKSPACE_BYTES,
                             CUBLAS_STATUS_SUCCESS};
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (is_to_fail(__func__) || handle->gpu != current_gpu() || !is_usable(stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if (c != d || c_layout != d_layout) die("the emulator's cublasLtMatmul works only in place");
    if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
    require_device_memory(workspace, workspace_bytes, "cuBLASLt's workspace");
    Product product = product_of(operation, a_layout, b_layout, c_layout);
    product.a.data = static_cast<char *>(const_cast<void *>(a));
    product.b.data = static_cast<char *>(const_cast<void *>(b));
    product.c.data = static_cast<char *>(d);
    product.alpha = *static_cast<const float *>(alpha);
    product.beta = *static_cast<const float *>(beta);
    if (const cublasStatus_t refusal = check(product)) return refusal;
    if (const cublasStatus_t refusal =
            algorithm ? apply(product, *algorithm, workspace_bytes) : CUBLAS_STATUS_SUCCESS)
        return refusal;
    if (is_to_fail("hang"))
        enqueue(stream, [] {
            for (;;) pause();
        });
    counts.lt_products++;
    queue_product(stream, product);
    return CUBLAS_STATUS_SUCCESS;
}
