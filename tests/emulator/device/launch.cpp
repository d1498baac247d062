// launch.cpp: which launches a card accepts.
#include "blocks.hpp"
#include "lanes.hpp"
#include "machine.hpp"
#include "report.hpp"
#include "runtime.hpp"
#include "streams.hpp"

#include <map>

using namespace emulator;

namespace {

constexpr size_t USUAL_SHARED_LIMIT = 48 * 1024;

std::map<const void *, size_t> shared_limits; // By kernel, where one was set.

bool is_valid(dim3 grid) {
    return grid.x >= 1 && grid.x <= INT32_MAX && grid.y >= 1 && grid.y <= UINT16_MAX &&
           grid.z >= 1 && grid.z <= UINT16_MAX;
}

size_t shared_limit_of(const void *kernel) {
    const auto found = shared_limits.find(kernel);
    return found == shared_limits.end() ? USUAL_SHARED_LIMIT : found->second;
}

} // namespace

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    BEGIN_CUDA_CALL();
    attributes->ptxVersion = 10 * machine().card.major + machine().card.minor;
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute, int value) {
    BEGIN_CUDA_CALL();
    if (static_cast<size_t>(value) > machine().card.shared_limit)
        return refuse(cudaErrorInvalidValue);
    shared_limits[kernel] = static_cast<size_t>(value);
    return cudaSuccess;
}

void emulator::queue_kernel(const void *kernel, dim3 grid, int threads, size_t shared_bytes,
                            cudaStream_t stream, std::function<void()> thread_body) {
    if (begin_call("cudaLaunchKernel") != cudaSuccess) return;
    if (!is_usable(stream)) return void(refuse(cudaErrorInvalidResourceHandle));
    if (!is_valid(grid) || threads < 1 || threads > int{MOST_THREADS} ||
        shared_bytes > shared_limit_of(kernel))
        return void(refuse(cudaErrorInvalidValue));
    const unsigned size = static_cast<unsigned>(threads);
    if (size % WARP != 0) die("a block of %u threads is not whole warps", size);
    counts.launches++;
    note_arguments(kernel, grid, threads, shared_bytes);
    enqueue(stream,
            [=, body = std::move(thread_body)] { run_grid(grid, size, shared_bytes, body); });
}
