/* matmul.c: matmuls, through cuBLAS; and through cuBLASLt in fp8, or with a tuned algorithm.
 *
 * Both libraries are column-major, so they are asked for the transpose: c' = op(b)' op(a)'. */
#include "backend/cuda/matmul.h"

#include "backend/algorithms.h"
#include "backend/cuda/kernels.h"
#include "base/auto.h"
#include "base/memory.h"

#include <string.h>

#define TRY_BLAS(call)                                      \
    do {                                                    \
        const cublasStatus_t tried_ = (call);               \
        if (tried_ != CUBLAS_STATUS_SUCCESS) return tried_; \
    } while (0)

static cudaDataType_t type_of(tensor t) {
    static const cudaDataType_t types[] = {[DTYPE_F32] = CUDA_R_32F,
                                           [DTYPE_BF16] = CUDA_R_16BF,
                                           [DTYPE_F16] = CUDA_R_16F,
                                           [DTYPE_E4M3] = CUDA_R_8F_E4M3,
                                           [DTYPE_E5M2] = CUDA_R_8F_E5M2};
    return types[t.type];
}

static cublasComputeType_t arithmetic_of(const struct backend *backend) {
    return backend->request.precision == PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                        : CUBLAS_COMPUTE_32F;
}

static cublasOperation_t operation(bool transposed) {
    return transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/* cuBLAS wants at least the width, even of a single row. */
static int leading_dimension(tensor t) { return (int)max_of(t.stride, t.cols); }

cublasStatus_t cuda_multiply_by_default(const struct backend *backend,
                                        const struct matmul *matmul) {
    const tensor a = matmul->a, b = matmul->b, c = matmul->c;
    const float alpha = (float)matmul->alpha, beta = matmul->accumulate ? 1 : 0;
    return cublasGemmEx(cuda_context_of(backend)->blas, operation(matmul->transpose_b),
                        operation(matmul->transpose_a), (int)c.cols, (int)c.rows,
                        (int)matmul_inner(matmul), &alpha, b.data, type_of(b), leading_dimension(b),
                        a.data, type_of(a), leading_dimension(a), &beta, c.data, type_of(c),
                        leading_dimension(c), arithmetic_of(backend), CUBLAS_GEMM_DEFAULT);
}

/* ---- cuBLASLt ---- */

struct descriptors {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, c;
    cublasLtMatmulPreference_t preference;
};

static void descriptors_free(struct descriptors *d) {
    if (d->operation) cublasLtMatmulDescDestroy(d->operation);
    if (d->a) cublasLtMatrixLayoutDestroy(d->a);
    if (d->b) cublasLtMatrixLayoutDestroy(d->b);
    if (d->c) cublasLtMatrixLayoutDestroy(d->c);
    if (d->preference) cublasLtMatmulPreferenceDestroy(d->preference);
}

static cublasStatus_t lay_out(cublasLtMatrixLayout_t *layout, tensor t) {
    return cublasLtMatrixLayoutCreate(layout, type_of(t), (uint64_t)t.cols, (uint64_t)t.rows,
                                      leading_dimension(t));
}

/* With no scale pointers, the library takes fp8 operands as they are. */
static cublasStatus_t describe(struct descriptors *d, const struct backend *backend,
                               const struct matmul *matmul) {
    const int32_t first = operation(matmul->transpose_b), second = operation(matmul->transpose_a);
    TRY_BLAS(cublasLtMatmulDescCreate(&d->operation, arithmetic_of(backend), CUDA_R_32F));
    TRY_BLAS(cublasLtMatmulDescSetAttribute(d->operation, CUBLASLT_MATMUL_DESC_TRANSA, &first,
                                            sizeof first));
    TRY_BLAS(cublasLtMatmulDescSetAttribute(d->operation, CUBLASLT_MATMUL_DESC_TRANSB, &second,
                                            sizeof second));
    TRY_BLAS(lay_out(&d->a, matmul->a));
    TRY_BLAS(lay_out(&d->b, matmul->b));
    return lay_out(&d->c, matmul->c);
}

cublasStatus_t cuda_multiply_with(const struct backend *backend, const struct matmul *matmul,
                                  const cublasLtMatmulAlgo_t *algorithm) {
    const struct cuda_context *context = cuda_context_of(backend);
    const float alpha = (float)matmul->alpha, beta = matmul->accumulate ? 1 : 0;
    AUTO(descriptors_free) struct descriptors d = {0};
    TRY_BLAS(describe(&d, backend, matmul));
    return cublasLtMatmul(context->blas_lt, d.operation, &alpha, matmul->b.data, d.b,
                          matmul->a.data, d.a, &beta, matmul->c.data, d.c, matmul->c.data, d.c,
                          algorithm, context->blas_workspace, CUDA_BLAS_WORKSPACE_BYTES,
                          context->stream);
}

cublasStatus_t cuda_list_algorithms(const struct backend *backend, const struct matmul *matmul,
                                    cublasLtMatmulHeuristicResult_t *found, int most, int *count) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    const uint64_t workspace = CUDA_BLAS_WORKSPACE_BYTES;
    const uint32_t alignment = MATMUL_ALIGNMENT,
                   reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    AUTO(descriptors_free) struct descriptors d = {0};
    TRY_BLAS(describe(&d, backend, matmul));
    TRY_BLAS(cublasLtMatmulPreferenceCreate(&d.preference));
    TRY_BLAS(cublasLtMatmulPreferenceSetAttribute(
        d.preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace));
    TRY_BLAS(cublasLtMatmulPreferenceSetAttribute(
        d.preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &reductions, sizeof reductions));
    for (size_t i = 0; i < COUNT_OF(alignments); i++)
        TRY_BLAS(cublasLtMatmulPreferenceSetAttribute(d.preference, alignments[i], &alignment,
                                                      sizeof alignment));
    return cublasLtMatmulAlgoGetHeuristic(cuda_context_of(backend)->blas_lt, d.operation, d.b, d.a,
                                          d.c, d.c, d.preference, most, found, count);
}

/* ---- The op ---- */

static void write_zeros(struct backend *backend, tensor c) {
    const size_t size = dtype_size(c.type);
    cuda_check(backend,
               cudaMemset2DAsync(c.data, (size_t)leading_dimension(c) * size, 0,
                                 (size_t)c.cols * size, (size_t)c.rows,
                                 cuda_context_of(backend)->stream),
               "cudaMemset2DAsync");
}

void cuda_multiply(struct backend *backend, const struct matmul *matmul) {
    if (tensor_is_empty(matmul->c)) return;
    struct algorithm tuned;
    if (matmul_inner(matmul) == 0) { /* cuBLAS refuses operands with no columns. */
        if (!matmul->accumulate) write_zeros(backend, matmul->c);
    } else if (dtype_is_fp8(matmul->a.type)) {
        cuda_check_blas(backend, cuda_multiply_with(backend, matmul, NULL), "cublasLtMatmul");
    } else if (algorithms_find(&tuned, backend, matmul)) {
        cublasLtMatmulAlgo_t algorithm;
        _Static_assert(sizeof algorithm == sizeof tuned, "what the library lets callers store");
        memcpy(&algorithm, &tuned, sizeof algorithm);
        cuda_check_blas(backend, cuda_multiply_with(backend, matmul, &algorithm),
                        "cublasLtMatmul, with an algorithm from the run's " ALGORITHMS_FILE ",");
    } else {
        cuda_check_blas(backend, cuda_multiply_by_default(backend, matmul), "cublasGemmEx");
    }
}

/* The heads' parts of c interleave, but share no element. */
void cuda_multiply_heads(struct backend *backend, const struct matmul *matmul, int32_t heads) {
    const tensor a = matmul->a, b = matmul->b, c = matmul->c;
    if (tensor_is_empty(c)) return;
    const float alpha = (float)matmul->alpha, beta = matmul->accumulate ? 1 : 0;
    const int columns = (int)(c.cols / heads), inner = (int)(a.cols / heads);
    const cublasStatus_t queued = cublasGemmStridedBatchedEx(
        cuda_context_of(backend)->blas, operation(matmul->transpose_b), CUBLAS_OP_N, columns,
        (int)c.rows, inner, &alpha, b.data, type_of(b), leading_dimension(b),
        b.rows / heads * b.stride, a.data, type_of(a), leading_dimension(a), inner, &beta, c.data,
        type_of(c), leading_dimension(c), columns, heads, arithmetic_of(backend),
        CUBLAS_GEMM_DEFAULT);
    cuda_check_blas(backend, queued, "cublasGemmStridedBatchedEx");
}
