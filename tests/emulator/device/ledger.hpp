// ledger.hpp: how much of each GPU's memory is in use, by allocations, contexts and libraries.
// Processes that name the same file in EMULATED_LEDGER take it from each other.
#pragma once
#include <cstddef>

namespace emulator {

// `gpu` is the node's number. Returns false, and takes nothing, if less is free.
bool take_bytes(int gpu, size_t bytes);
void return_bytes(int gpu, size_t bytes);
size_t free_bytes(int gpu);

} // namespace emulator
