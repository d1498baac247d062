// tracing.hpp: checks each load and store of a kernel, as compute-sanitizer's memcheck and
// racecheck do. It acts only in programs whose kernels were compiled to report their accesses.
#pragma once
#include <cstddef>

namespace emulator {

// What orders one thread's accesses before another's.
enum class Boundary { new_launch, new_block, block_barrier, warp_barrier };

void trace_boundary(Boundary boundary);
// Aborts if the running thread may not touch these bytes, or races with another thread for them.
void trace_access(const void *address, size_t bytes, bool writes);

} // namespace emulator
