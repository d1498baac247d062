// The compiler's -fsanitize=thread puts a call before each access. This file answers those calls in
// place of ThreadSanitizer's library.
#include "tracing.hpp"

#include "blocks.hpp"
#include "memory.hpp"
#include "pages.hpp"
#include "report.hpp"

#include <array>
#include <unordered_map>
#include <utility>

extern "C" const char __executable_start[], _end[]; // From the linker.

namespace emulator {
namespace {

constexpr size_t GRAIN = 2; // The bytes of the smallest element but fp8's.
constexpr size_t GRAINS_PER_PAGE = 512;

struct Access {
    uint32_t time; // 0 for none.
    uint32_t thread;
};

struct History {
    Access write, reads[2]; // Two reads by different threads show most of what all would.
};

bool is_tracing;
// Time passes at each boundary. These are the times of the latest of each kind, or of a wider one.
uint32_t now, block_start, block_barrier, warp_barrier;
std::unordered_map<uintptr_t, std::array<History, GRAINS_PER_PAGE>> histories;

// Each block has shared memory of its own, but nothing orders two blocks in device memory.
bool is_settled(Access earlier, bool in_shared) {
    if (earlier.time < block_start) return earlier.time == 0 || in_shared;
    const uint32_t thread = running->index.x;
    return earlier.thread == thread || earlier.time < block_barrier ||
           (earlier.thread / WARP == thread / WARP && earlier.time < warp_barrier);
}

void require_settled(Access earlier, bool in_shared, const char *conflict) {
    if (!is_settled(earlier, in_shared))
        die("a race in %s memory: %s by thread %u of %s block, with no barrier between",
            in_shared ? "shared" : "device", conflict, earlier.thread,
            earlier.time < block_start ? "another" : "this");
}

void record(History &history, bool in_shared, bool writes) {
    const Access access = {now, running->index.x};
    // A launch pays for its first read and its first write of a place; caches serve the others.
    if (!in_shared && (writes ? history.write : history.reads[0]).time == 0)
        counts.kernel_bytes += GRAIN;
    require_settled(history.write, in_shared,
                    writes ? "a write follows a write" : "a read follows a write");
    if (!writes) {
        history.reads[is_settled(history.reads[0], in_shared) ? 0 : 1] = access;
        return;
    }
    for (const Access read : history.reads)
        require_settled(read, in_shared, "a write follows a read");
    history.write = access;
}

// Registers and local arrays are on the fiber's stack; constants and `exchange` are in the program.
bool is_private(const void *address, size_t bytes) {
    return is_within(address, bytes, __executable_start,
                     static_cast<size_t>(_end - &__executable_start[0])) ||
           is_within(address, bytes, running->stack, STACK_BYTES);
}

__attribute__((noinline)) void check_access(const void *address, size_t bytes, bool writes) {
    const bool in_shared = is_within(address, bytes, block.shared, block.shared_bytes);
    const Space space = in_shared ? Space::device : space_of(address, bytes);
    if (space != Space::device && space != Space::pinned)
        die("a kernel %s %zu bytes at %p, outside device and shared memory",
            writes ? "wrote" : "read", bytes, address);
    if (bytes < GRAIN) return; // Its neighbour in the grain may be another thread's.
    const uintptr_t first = reinterpret_cast<uintptr_t>(address);
    History *page = nullptr;
    for (uintptr_t grain = first / GRAIN; grain * GRAIN < first + bytes; grain++) {
        if (!page || grain % GRAINS_PER_PAGE == 0) page = histories[grain / GRAINS_PER_PAGE].data();
        record(page[grain % GRAINS_PER_PAGE], in_shared, writes);
    }
}

} // namespace

void trace_boundary(Boundary boundary) {
    if (boundary == Boundary::new_launch) {
        histories.clear();
        now = 0;
    }
    warp_barrier = ++now;
    if (boundary <= Boundary::block_barrier) block_barrier = now;
    if (boundary <= Boundary::new_block) block_start = now;
}

void trace_access(const void *address, size_t bytes, bool writes) {
    if (is_tracing && running && !is_private(address, bytes)) check_access(address, bytes, writes);
}

#define ANSWER_ACCESSES_OF(bytes)                                                         \
    void __tsan_read##bytes(const void *address) { trace_access(address, bytes, false); } \
    void __tsan_write##bytes(const void *address) { trace_access(address, bytes, true); }

extern "C" {
void __tsan_init() { is_tracing = true; }
ANSWER_ACCESSES_OF(1)
ANSWER_ACCESSES_OF(2)
ANSWER_ACCESSES_OF(4)
ANSWER_ACCESSES_OF(8)
ANSWER_ACCESSES_OF(16)
void __tsan_read_range(const void *address, size_t bytes) { trace_access(address, bytes, false); }
void __tsan_write_range(const void *address, size_t bytes) { trace_access(address, bytes, true); }
// Atomic accesses may meet, as reads may.
unsigned __tsan_atomic32_exchange(unsigned *address, unsigned value, int) {
    trace_access(address, sizeof value, false);
    return std::exchange(*address, value);
}
}

} // namespace emulator
