/* cuda.c: opens a GPU, moves memory, and lists the ops. */
#include "backend/cuda/graphs.h"
#include "backend/cuda/kernels.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/strings.h"

#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_CAPABILITY = 75 };

static cudaStream_t stream_of(const struct backend *backend) {
    return cuda_context_of(backend)->stream;
}

static void *allocate(struct backend *backend, size_t bytes, bool pinned) {
    void *memory = NULL;
    const cudaError_t error = pinned ? cudaMallocHost(&memory, bytes) : cudaMalloc(&memory, bytes);
    if (error == cudaErrorMemoryAllocation) {
        cudaGetLastError(); /* The caller reports it; the next launch must not find it. */
        return NULL;
    }
    return cuda_check(backend, error, "an allocation") ? memory : NULL;
}

static void release(struct backend *backend, void *memory, bool pinned) {
    cuda_check(backend, cudaStreamSynchronize(stream_of(backend)), "an op");
    cuda_check(backend, pinned ? cudaFreeHost(memory) : cudaFree(memory), "a release of memory");
}

static void copy(struct backend *backend, void *to, const void *from, size_t bytes,
                 enum cudaMemcpyKind kind) {
    if (bytes == 0) return;
    cuda_check(backend, cudaMemcpyAsync(to, from, bytes, kind, stream_of(backend)),
               "cudaMemcpyAsync");
}

static void upload(struct backend *backend, void *to, const void *host, size_t bytes) {
    copy(backend, to, host, bytes, cudaMemcpyHostToDevice);
}

static void download(struct backend *backend, void *host, const void *from, size_t bytes) {
    copy(backend, host, from, bytes, cudaMemcpyDeviceToHost);
}

void cuda_zero(struct backend *backend, tensor x) {
    if (tensor_is_empty(x)) return;
    cuda_check(backend, cudaMemsetAsync(x.data, 0, tensor_bytes(x), stream_of(backend)),
               "cudaMemsetAsync");
}

static status finish(struct backend *backend) {
    cuda_check(backend, cudaStreamSynchronize(stream_of(backend)), "an op");
    return cuda_context_of(backend)->failure;
}

/* Also undoes a start that failed part of the way. */
static void destroy(struct backend *backend) {
    struct cuda_context *context = cuda_context_of(backend);
    const bool was_sound = context->failure.code == STATUS_OK;
    cuda_destroy_graphs(backend);
    if (context->blas) cuda_check_blas(backend, cublasDestroy(context->blas), "cublasDestroy");
    if (context->blas_lt)
        cuda_check_blas(backend, cublasLtDestroy(context->blas_lt), "cublasLtDestroy");
    if (context->blas_workspace) release(backend, context->blas_workspace, false);
    if (context->stream)
        cuda_check(backend, cudaStreamDestroy(context->stream), "cudaStreamDestroy");
    if (was_sound && context->failure.code != STATUS_OK)
        log_warning("%s", context->failure.message);
    free(context);
}

#define ENTRY(name) .name = cuda_##name,
static const struct backend_ops ops = {.destroy = destroy,
                                       .scratch_bytes = cuda_scratch_bytes,
                                       .allocate = allocate,
                                       .release = release,
                                       .upload = upload,
                                       .download = download,
                                       .finish = finish,
                                       FOR_EACH_OP(ENTRY)};

static status identify(struct backend *backend) {
    struct cuda_context *context = cuda_context_of(backend);
    const int gpu = backend->request.gpu;
    snprintf(backend->description, sizeof backend->description, "GPU %d", gpu);
    struct cudaDeviceProp card;
    if (!cuda_check(backend, cudaGetDeviceProperties(&card, gpu), "cudaGetDeviceProperties"))
        return context->failure;
    context->capability = cuda_capability_of(&card);
    context->sm =
        (struct sm_memory){card.sharedMemPerMultiprocessor, card.reservedSharedMemPerBlock};
    /* Ranks that each see one GPU all call it 0, so its UUID begins as in `nvidia-smi -L`. */
    const unsigned char *uuid = (const unsigned char *)card.uuid.bytes;
    snprintf(backend->description, sizeof backend->description,
             "GPU %d (%.64s, sm_%d, %s, GPU-%02x%02x%02x%02x)", gpu, card.name, context->capability,
             human_bytes((double)card.totalGlobalMem).text, uuid[0], uuid[1], uuid[2], uuid[3]);
    snprintf(backend->card_and_library, sizeof backend->card_and_library, "%.64s, cuBLASLt %zu",
             card.name, cublasLtGetVersion());
    if (context->capability >= OLDEST_CAPABILITY) return OK;
    return fail(STATUS_DEVICE,
                "%s is older than sm_%d.\nUse a T4 or a newer card, or set run.device = \"cpu\".",
                backend->description, OLDEST_CAPABILITY);
}

static int capability_needed(enum precision precision) {
    if (precision == PRECISION_FP8) return CUDA_FP8_CAPABILITY;
    const bool is_ampere = precision == PRECISION_BF16 || precision == PRECISION_TF32;
    return is_ampere ? CUDA_BF16_CAPABILITY : OLDEST_CAPABILITY;
}

/* "auto" is never fp16, whose range some models' attention may pass. */
static status resolve_precision(struct backend *backend) {
    enum precision *precision = &backend->request.precision;
    const int capability = cuda_context_of(backend)->capability;
    const bool has_bf16 = capability >= CUDA_BF16_CAPABILITY;
    if (*precision == PRECISION_AUTO && !has_bf16)
        log_info(
            "This card has no bf16, so run.precision = \"auto\" is fp32, which leaves its tensor "
            "cores idle. \"fp16\" uses them, and is calculated to be several times as fast.");
    if (*precision == PRECISION_AUTO) *precision = has_bf16 ? PRECISION_BF16 : PRECISION_FP32;
    if (capability >= capability_needed(*precision)) return OK;
    const char *name = *precision == PRECISION_FP8    ? "fp8"
                       : *precision == PRECISION_BF16 ? "bf16"
                                                      : "tf32";
    return fail(STATUS_BAD_INPUT,
                "%s has no %s, which needs sm_%d or later.\nSet run.precision = %s.",
                backend->description, name, capability_needed(*precision),
                has_bf16 ? "\"bf16\"" : "\"fp16\", or the slower \"fp32\"");
}

/* Code for older cards also loads, but lacks the instructions that ops use on this one. */
static status require_kernels(struct backend *backend) {
    struct cuda_context *context = cuda_context_of(backend);
    if (!cuda_check(backend, cudaSetDevice(backend->request.gpu), "cudaSetDevice"))
        return context->failure;
    int built_for = 0;
    const cudaError_t error = cuda_kernels_capability(&built_for);
    const int64_t needed = max_of(min_of(context->capability, CUDA_BF16_CAPABILITY),
                                  capability_needed(backend->request.precision));
    if (error == cudaSuccess && built_for >= needed) return OK;
    return fail(STATUS_DEVICE,
                "this t5mpi has no %skernels for %s: %s.\n"
                "Rebuild it with %d among CMAKE_CUDA_ARCHITECTURES.",
                backend->request.precision == PRECISION_FP8 ? "fp8 " : "", backend->description,
                error == cudaSuccess ? "they are for older cards" : cudaGetErrorString(error),
                context->capability);
}

/* Setting the stream resets the workspace, so it comes first. The math mode keeps the partial sums
 * of a 16-bit result in fp32. */
static bool start_blas(struct backend *backend) {
    struct cuda_context *context = cuda_context_of(backend);
    cublasHandle_t blas;
    if (!cuda_check_blas(backend, cublasCreate(&blas), "cublasCreate")) return false;
    context->blas = blas;
    cublasLtHandle_t blas_lt;
    if (!cuda_check_blas(backend, cublasLtCreate(&blas_lt), "cublasLtCreate")) return false;
    context->blas_lt = blas_lt;
    void *workspace;
    if (!cuda_check(backend, cudaMalloc(&workspace, CUDA_BLAS_WORKSPACE_BYTES), "cudaMalloc"))
        return false;
    context->blas_workspace = workspace;
    return cuda_check_blas(backend, cublasSetStream(blas, context->stream), "cublasSetStream") &&
           cuda_check_blas(backend, cublasSetWorkspace(blas, workspace, CUDA_BLAS_WORKSPACE_BYTES),
                           "cublasSetWorkspace") &&
           cuda_check_blas(
               backend, cublasSetMathMode(blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "cublasSetMathMode");
}

static status start(struct backend *backend) {
    struct cuda_context *context = cuda_context_of(backend);
    TRY(identify(backend));
    TRY(resolve_precision(backend));
    TRY(cuda_describe(backend)); /* For its sizes. */
    backend->ops = &ops;
    TRY(require_kernels(backend));
    if (cuda_check(backend, cudaStreamCreateWithFlags(&context->stream, cudaStreamNonBlocking),
                   "cudaStreamCreateWithFlags"))
        start_blas(backend);
    return context->failure;
}

status cuda_open(struct backend *backend) {
    backend->state = memory_new(1, sizeof(struct cuda_context));
    const status started = start(backend);
    if (started.code != STATUS_OK) destroy(backend);
    return started;
}
