// instructions.hpp: the warp-wide instructions and the asynchronous copy.
#pragma once
#include "lanes.hpp"

namespace emulator {

// Turns the operands that all lanes have left in `exchange` into their results.
void execute(Instruction instruction);
// Aborts if the running thread has begun a cp_async and not waited for it.
void require_no_copy_in_flight();

} // namespace emulator
