// runtime.hpp: how a call of the CUDA runtime begins and fails, and which device it is for.
#pragma once
#include "cuda_runtime.h"

namespace emulator {

// Keeps `error` for cudaGetLastError, and returns it.
cudaError_t refuse(cudaError_t error);
// Fails when there is no driver or GPU, or when a test asked for this call to.
cudaError_t begin_call(const char *name);
// The node's number for the calling thread's device.
int current_gpu();

} // namespace emulator

#define BEGIN_CUDA_CALL() \
    if (const cudaError_t refusal = emulator::begin_call(__func__)) return refusal
