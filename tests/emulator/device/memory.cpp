#include "memory.hpp"

#include "lanes.hpp"
#include "ledger.hpp"
#include "machine.hpp"
#include "pages.hpp"
#include "report.hpp"
#include "runtime.hpp"
#include "streams.hpp"

#include <algorithm>
#include <csignal>
#include <map>
#include <utility>

using namespace emulator;

namespace {

constexpr size_t ALIGNMENT = 256;

struct Allocation {
    Pages pages;
    char *begin;
    size_t bytes;
    Space space;
    int gpu;
    bool is_fresh = true; // Never touched, so that it takes no memory yet.
    Allocation *next_open = nullptr;

    void open() {
        pages.set_accessible(true);
        if (std::exchange(is_fresh, false)) memset(pages.begin, POISON, pages.size);
    }
};

std::map<const char *, Allocation> allocations; // By their first page.
size_t device_bytes;
thread_local bool has_device_access;
Allocation *first_open; // The device allocations that have been touched under this access.
struct sigaction earlier_handler;

Allocation *allocation_around(const void *address) {
    auto found = allocations.upper_bound(static_cast<const char *>(address));
    if (found == allocations.begin()) return nullptr;
    Allocation &allocation = (--found)->second;
    return address < allocation.pages.begin + allocation.pages.size ? &allocation : nullptr;
}

// Opening an allocation when it is first touched keeps a sync cheap, however many there are.
void on_fault(int, siginfo_t *fault, void *) {
    Allocation *allocation = allocation_around(fault->si_addr);
    if (allocation && has_device_access && allocation->gpu == current_gpu()) {
        allocation->open();
        allocation->next_open = std::exchange(first_open, allocation);
        return;
    }
    if (has_device_access && running)
        die("a kernel touched %p, outside device and shared memory", fault->si_addr);
    if (allocation) die("host code touched device memory at %p", fault->si_addr);
    sigaction(SIGSEGV, &earlier_handler, nullptr); // The access is tried again, for that handler.
}

void handle_faults() {
    static bool installed;
    if (std::exchange(installed, true)) return;
    struct sigaction handler = {};
    handler.sa_sigaction = on_fault;
    handler.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &handler, &earlier_handler);
}

void *allocate(size_t bytes, Space space) {
    if (bytes == 0) return nullptr;
    handle_faults();
    const Pages pages(bytes);
    Allocation allocation = {pages, pages.place_at_end(bytes, ALIGNMENT), bytes, space,
                             current_gpu()};
    if (space == Space::pinned) allocation.open();
    allocations.insert({pages.begin, allocation});
    counts.allocations++;
    counts.leaked_allocations++;
    return allocation.begin;
}

cudaError_t release(void *memory, Space space) {
    if (!memory) return cudaSuccess;
    const Allocation *allocation = allocation_around(memory);
    if (!allocation || allocation->begin != memory || allocation->space != space)
        return refuse(cudaErrorInvalidValue);
    await_device();
    if (space == Space::device) {
        device_bytes -= allocation->bytes;
        return_bytes(allocation->gpu, allocation->bytes);
    }
    const Pages pages = allocation->pages;
    allocations.erase(pages.begin);
    pages.retire();
    counts.leaked_allocations--;
    return cudaSuccess;
}

} // namespace

Space emulator::space_of(const void *begin, size_t bytes) {
    const Allocation *allocation = allocation_around(begin);
    if (!allocation) return Space::pageable;
    const bool elsewhere = allocation->space == Space::device && allocation->gpu != current_gpu();
    const bool fits = is_within(begin, bytes, allocation->begin, allocation->bytes);
    return fits && !elsewhere ? allocation->space : Space::invalid;
}

void emulator::require_device_memory(const void *begin, size_t bytes, const char *what) {
    if (bytes > 0 && space_of(begin, bytes) != Space::device)
        die("%s, %zu bytes at %p, is outside device memory", what, bytes, begin);
}

DeviceAccess::DeviceAccess() {
    handle_faults();
    has_device_access = true;
}

DeviceAccess::~DeviceAccess() {
    has_device_access = false;
    for (; first_open; first_open = first_open->next_open) first_open->pages.set_accessible(false);
}

void emulator::require_no_overrun() {
    for (const Allocation *open = first_open; open; open = open->next_open)
        if (!open->pages.is_untouched_around(open->begin, open->bytes))
            die("a kernel wrote outside an allocation of %zu bytes", open->bytes);
}

bool emulator::is_dry() {
    return counts.peak_device_bytes > machine().dry_above; // Never undone: contents are lost.
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    BEGIN_CUDA_CALL();
    if (!take_bytes(current_gpu(), bytes)) return refuse(cudaErrorMemoryAllocation);
    device_bytes += bytes;
    counts.peak_device_bytes = std::max<uint64_t>(counts.peak_device_bytes, device_bytes);
    counts.gpus_used |= uint64_t{1} << current_gpu() % 64;
    *memory = allocate(bytes, Space::device);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    BEGIN_CUDA_CALL();
    *free = free_bytes(current_gpu());
    *total = machine().card.memory;
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
    BEGIN_CUDA_CALL();
    *memory = allocate(bytes, Space::pinned);
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    BEGIN_CUDA_CALL();
    return release(memory, Space::device);
}

cudaError_t cudaFreeHost(void *memory) {
    BEGIN_CUDA_CALL();
    return release(memory, Space::pinned);
}
