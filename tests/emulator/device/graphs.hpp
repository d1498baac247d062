// graphs.hpp: stream capture. A graph is the list of the work that was queued, with its arguments.
#pragma once
#include "cuda_runtime.h"

#include <functional>

namespace emulator {

// Takes the work into the graph if the stream is being captured.
bool capture(cudaStream_t stream, std::function<void()> &work);
// Aborts during a capture, unless the call of this name can be part of a graph.
void require_capturable(const char *call);

} // namespace emulator
