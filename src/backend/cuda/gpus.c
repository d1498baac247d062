#include "backend/gpus.h"

#include "backend/cuda/context.h"

#include <nccl.h>
#include <stdio.h>

static status explain_absence(cudaError_t error) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0 ||
        error == cudaErrorStubLibrary)
        return fail(STATUS_BAD_INPUT, "no NVIDIA driver is loaded");
    if (error == cudaErrorInsufficientDriver)
        return fail(STATUS_BAD_INPUT,
                    "the NVIDIA driver supports only CUDA %d.%d, and this t5mpi was built with "
                    "CUDA %d",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (error == cudaSuccess || error == cudaErrorNoDevice)
        return fail(STATUS_BAD_INPUT, "no GPU is visible");
    return fail(STATUS_BAD_INPUT, "CUDA cannot start (%s)", cudaGetErrorString(error));
}

static status describe(struct gpu *gpu, int index) {
    struct cudaDeviceProp properties;
    const cudaError_t error = cudaGetDeviceProperties(&properties, index);
    if (error != cudaSuccess)
        return fail(STATUS_DEVICE, "GPU %d does not answer (%s)", index, cudaGetErrorString(error));
    *gpu = (struct gpu){.memory = (int64_t)properties.totalGlobalMem,
                        .has_bf16 = cuda_capability_of(&properties) >= CUDA_BF16_CAPABILITY};
    for (size_t i = 0; i < sizeof properties.uuid.bytes; i++)
        snprintf(gpu->identity + 2 * i, 3, "%02x", (unsigned char)properties.uuid.bytes[i]);
    return OK;
}

status gpus_list(struct gpu *gpus, int *count) {
    *count = 0;
    int seen = 0;
    const cudaError_t error = cudaGetDeviceCount(&seen);
    if (error != cudaSuccess || seen == 0) return explain_absence(error);
    for (; *count < seen && *count < GPUS_MOST; ++*count) TRY(describe(&gpus[*count], *count));
    return OK;
}

const char *gpus_build_description(void) {
    static char text[64];
    snprintf(text, sizeof text, "CUDA %d.%d, cuBLAS %d.%d.%d, NCCL %d.%d.%d", CUDART_VERSION / 1000,
             CUDART_VERSION % 1000 / 10, CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR, CUBLAS_VER_PATCH,
             NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH);
    return text;
}
