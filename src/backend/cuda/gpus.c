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
                        .capability = cuda_capability_of(&properties),
                        .has_bf16 = cuda_capability_of(&properties) >= CUDA_BF16_CAPABILITY,
                        .uses_host_memory = properties.integrated};
    snprintf(gpu->pci_address, sizeof gpu->pci_address, "%04x:%02x:%02x",
             (unsigned)properties.pciDomainID, (unsigned)properties.pciBusID,
             (unsigned)properties.pciDeviceID);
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

const char *gpus_remedy(void) {
    return "Give every rank a GPU, with a driver that supports this build's CUDA (compare "
           "`nvidia-smi` with `t5mpi --version`)";
}

status gpus_measure_memory(int64_t *free_bytes, int64_t *total_bytes) {
    size_t unused = 0, total = 0;
    const cudaError_t error = cudaMemGetInfo(&unused, &total);
    *free_bytes = (int64_t)unused;
    *total_bytes = (int64_t)total;
    if (error == cudaSuccess) return OK;
    return fail(STATUS_DEVICE, "cudaMemGetInfo failed: %s.", cudaGetErrorString(error));
}

/* The runtime is linked in, but cuBLAS and NCCL are the host's. Neither call needs a driver. */
const char *gpus_build_description(void) {
    int blas[3] = {0}, nccl = 0;
    cublasGetProperty(MAJOR_VERSION, &blas[0]);
    cublasGetProperty(MINOR_VERSION, &blas[1]);
    cublasGetProperty(PATCH_LEVEL, &blas[2]);
    ncclGetVersion(&nccl);
    static char text[96];
    snprintf(text, sizeof text, "CUDA %d.%d, cuBLAS %d.%d.%d, NCCL %d.%d.%d", CUDART_VERSION / 1000,
             CUDART_VERSION % 1000 / 10, blas[0], blas[1], blas[2], nccl / 10000, nccl / 100 % 100,
             nccl % 100);
    return text;
}
