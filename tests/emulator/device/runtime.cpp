#include "runtime.hpp"

#include "faults.hpp"
#include "machine.hpp"

#include <cstdio>
#include <utility>

using namespace emulator;

namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local int current_device = 0;

struct ErrorText {
    cudaError_t error;
    const char *name, *text;
};

#define NAMED(error) error, #error
constexpr ErrorText ERROR_TEXTS[] = {
    {NAMED(cudaSuccess), "no error"},
    {NAMED(cudaErrorInvalidValue), "invalid argument"},
    {NAMED(cudaErrorMemoryAllocation), "out of memory"},
    {NAMED(cudaErrorInvalidPitchValue), "invalid pitch argument"},
    {NAMED(cudaErrorInsufficientDriver),
     "CUDA driver version is insufficient for CUDA runtime version"},
    {NAMED(cudaErrorNoDevice), "no CUDA-capable device is detected"},
    {NAMED(cudaErrorInvalidDevice), "invalid device ordinal"},
    {NAMED(cudaErrorInvalidResourceHandle), "invalid resource handle"},
};

ErrorText text_of(cudaError_t error) {
    for (const ErrorText &known : ERROR_TEXTS)
        if (known.error == error) return known;
    return {NAMED(cudaErrorUnknown), "unknown error"};
}

int device_count() { return static_cast<int>(machine().visible.size()); }

int gpu_of(int device) { return machine().visible[static_cast<size_t>(device)]; }

} // namespace

cudaError_t emulator::refuse(cudaError_t error) { return last_error = error; }

cudaError_t emulator::begin_call(const char *name) {
    if (machine().driver < CUDART_VERSION) return refuse(cudaErrorInsufficientDriver);
    if (device_count() == 0) return refuse(cudaErrorNoDevice);
    if (!is_to_fail(name)) return cudaSuccess;
    return refuse(strstr(name, "Malloc") ? cudaErrorMemoryAllocation : cudaErrorUnknown);
}

int emulator::current_gpu() { return gpu_of(current_device); }

const char *cudaGetErrorName(cudaError_t error) { return text_of(error).name; }

const char *cudaGetErrorString(cudaError_t error) { return text_of(error).text; }

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int *version) {
    *version = machine().driver;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    BEGIN_CUDA_CALL();
    *count = device_count();
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    BEGIN_CUDA_CALL();
    if (device < 0 || device >= device_count()) return refuse(cudaErrorInvalidDevice);
    const Card &card = machine().card;
    snprintf(properties->name, sizeof properties->name, "%s", card.name);
    uuid_bytes(gpu_of(device)).copy(properties->uuid.bytes, sizeof properties->uuid.bytes);
    properties->totalGlobalMem = card.memory;
    properties->sharedMemPerBlockOptin = card.shared_limit;
    properties->major = card.major;
    properties->minor = card.minor;
    properties->multiProcessorCount = card.multiprocessors;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    BEGIN_CUDA_CALL();
    if (device < 0 || device >= device_count()) return refuse(cudaErrorInvalidDevice);
    current_device = device;
    return cudaSuccess;
}
