#include "runtime.hpp"

#include "faults.hpp"
#include "graphs.hpp"
#include "ledger.hpp"
#include "machine.hpp"

#include <cstdio>
#include <set>
#include <utility>

using namespace emulator;

namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local int current_device = 0;

int device_count() { return static_cast<int>(machine().visible.size()); }

int gpu_of(int device) { return machine().visible[static_cast<size_t>(device)]; }

} // namespace

cudaError_t emulator::refuse(cudaError_t error) { return last_error = error; }

cudaError_t emulator::begin_call(const char *name) {
    require_capturable(name);
    if (machine().driver < CUDART_VERSION) return refuse(cudaErrorInsufficientDriver);
    if (device_count() == 0) return refuse(cudaErrorNoDevice);
    if (!is_to_fail(name)) return cudaSuccess;
    return refuse(strstr(name, "Malloc") ? cudaErrorMemoryAllocation : cudaErrorUnknown);
}

int emulator::current_gpu() { return gpu_of(current_device); }

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInsufficientDriver: return "CUDA driver version is insufficient";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    default: return "unknown error";
    }
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int *version) {
    *version = machine().driver;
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
    properties->reservedSharedMemPerBlock = card.shared_reserved();
    properties->sharedMemPerMultiprocessor = card.shared_limit + card.shared_reserved();
    properties->pciDomainID = properties->pciDeviceID = properties->integrated = 0;
    properties->pciBusID = pci_bus_of(gpu_of(device));
    properties->major = card.major;
    properties->minor = card.minor;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    BEGIN_CUDA_CALL();
    if (device < 0 || device >= device_count()) return refuse(cudaErrorInvalidDevice);
    static std::set<int> contexts;
    if (!contexts.count(device) && !take_bytes(gpu_of(device), machine().card.context))
        return refuse(cudaErrorMemoryAllocation);
    contexts.insert(device);
    current_device = device;
    return cudaSuccess;
}
