#include "memory.hpp"

#include "machine.hpp"
#include "pages.hpp"
#include "report.hpp"
#include "runtime.hpp"
#include "streams.hpp"

#include <algorithm>
#include <map>
#include <sys/mman.h>

using namespace emulator;

namespace {

constexpr size_t ALIGNMENT = 256;

struct Allocation {
    Pages pages;
    size_t bytes;
    Space space;
    int gpu;
    bool backed; // False for device memory taken in a dry run, which is addresses only.
};

std::map<const char *, Allocation> allocations;
size_t device_bytes;

bool is_live_on_device(const Allocation &allocation) {
    return allocation.space == Space::device && allocation.gpu == current_gpu() &&
           allocation.backed;
}

void set_device_accessible(bool accessible) {
    for (const auto &[begin, allocation] : allocations)
        if (is_live_on_device(allocation)) allocation.pages.set_accessible(accessible);
}

void *allocate(size_t bytes, Space space) {
    explain_faults();
    const bool backed = space == Space::pinned || !is_dry();
    const Pages pages(bytes);
    if (backed) {
        madvise(pages.begin, pages.size, MADV_HUGEPAGE); // Fewer entries to change at each sync.
        pages.set_accessible(true);
        memset(pages.begin, POISON, pages.size);
        pages.set_accessible(space == Space::pinned);
    }
    char *begin = pages.place_at_end(bytes, ALIGNMENT);
    allocations.insert({begin, {pages, bytes, space, current_gpu(), backed}});
    counts.allocations++;
    counts.leaked_allocations++;
    return begin;
}

cudaError_t release(void *memory, Space space) {
    if (!memory) return cudaSuccess;
    const auto found = allocations.find(static_cast<char *>(memory));
    if (found == allocations.end() || found->second.space != space)
        return refuse(cudaErrorInvalidValue);
    await_device();
    if (space == Space::device) device_bytes -= found->second.bytes;
    found->second.pages.retire();
    allocations.erase(found);
    counts.leaked_allocations--;
    return cudaSuccess;
}

} // namespace

Space emulator::space_of(const void *begin, size_t bytes) {
    const char *first = static_cast<const char *>(begin);
    auto found = allocations.upper_bound(first);
    if (found == allocations.begin()) return Space::pageable;
    const auto &[start, allocation] = *--found;
    if (first >= allocation.pages.begin + allocation.pages.size) return Space::pageable;
    if (static_cast<size_t>(first - start) + bytes > allocation.bytes) return Space::invalid;
    const bool elsewhere = allocation.space == Space::device && allocation.gpu != current_gpu();
    return elsewhere ? Space::invalid : allocation.space;
}

void emulator::require_device_memory(const void *begin, size_t bytes, const char *what) {
    if (bytes > 0 && space_of(begin, bytes) != Space::device)
        die("%s, %zu bytes at %p, is outside device memory", what, bytes, begin);
}

DeviceAccess::DeviceAccess() { set_device_accessible(true); }

DeviceAccess::~DeviceAccess() { set_device_accessible(false); }

void emulator::require_no_overrun() {
    for (const auto &[begin, allocation] : allocations)
        if (is_live_on_device(allocation) &&
            !allocation.pages.is_untouched_around(begin, allocation.bytes))
            die("a kernel wrote outside an allocation of %zu bytes", allocation.bytes);
}

bool emulator::is_dry() {
    return counts.peak_device_bytes > machine().dry_above; // Never undone: contents are lost.
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    BEGIN_CUDA_CALL();
    if (bytes > machine().card.memory - device_bytes) return refuse(cudaErrorMemoryAllocation);
    device_bytes += bytes;
    counts.peak_device_bytes = std::max<uint64_t>(counts.peak_device_bytes, device_bytes);
    counts.gpus_used |= uint64_t{1} << current_gpu() % 64;
    *memory = bytes ? allocate(bytes, Space::device) : nullptr;
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
    BEGIN_CUDA_CALL();
    *memory = bytes ? allocate(bytes, Space::pinned) : nullptr;
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned) {
    return cudaMallocHost(memory, bytes);
}

cudaError_t cudaFree(void *memory) {
    BEGIN_CUDA_CALL();
    return release(memory, Space::device);
}

cudaError_t cudaFreeHost(void *memory) {
    BEGIN_CUDA_CALL();
    return release(memory, Space::pinned);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    BEGIN_CUDA_CALL();
    *total_bytes = machine().card.memory;
    *free_bytes = *total_bytes - device_bytes;
    return cudaSuccess;
}
