// blocks.hpp: runs a kernel on the most unfair schedule that CUDA allows. Blocks run one after
// another, a warp runs alone until __syncthreads, and a lane alone until a warp-wide instruction.
#pragma once
#include "lanes.hpp"

namespace emulator {

constexpr size_t STACK_BYTES = 128 * 1024; // Of each thread.

void run_grid(dim3 grid, unsigned threads, size_t shared_bytes,
              const std::function<void()> &thread_body);

} // namespace emulator
