/* probe.cu: asks which of the build's architectures the driver has picked for this GPU. */
#include "backend/cuda/kernels.h"

namespace {
__global__ void do_nothing() {}
} // namespace

cudaError_t cuda_kernels_capability(int *capability) {
    cudaFuncAttributes attributes = {};
    const cudaError_t error = cudaFuncGetAttributes(&attributes, do_nothing);
    *capability = attributes.ptxVersion;
    return error;
}
