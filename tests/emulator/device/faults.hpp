// faults.hpp: failures on request, so that tests reach the code that handles them.
#pragma once

namespace emulator {

// Counts a call of the CUDA, cuBLAS or NCCL function `name`, and says whether it is to fail.
// EMULATED_FAIL=NAME:N[:RANK] fails the Nth call whose name starts with NAME, on RANK or on all.
// A kernel launch is called cudaLaunchKernel, and a collective that reaches the network is `link`.
bool is_to_fail(const char *name);

} // namespace emulator
