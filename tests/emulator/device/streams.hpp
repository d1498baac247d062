// streams.hpp: queues of work that run as late as CUDA allows: only when the host waits.
//
// The oldest stream with work goes first, or under EMULATED_ORDER=reverse the newest, and others
// run only as far as it waits for them. So of two streams' tasks that no event orders, each goes
// first in one of the two orders.
#pragma once
#include "cuda_runtime.h"

#include <functional>

namespace emulator {

// Whether `stream` exists, on the current GPU. NULL is the default stream.
bool is_usable(cudaStream_t stream);
// Whether it was made with a high priority.
bool is_urgent(cudaStream_t stream);
// Adds work, which will have access to device memory. A dry run drops it.
void enqueue(cudaStream_t stream, std::function<void()> work);
// Each runs the work queued so far, and counts as a sync.
void await_stream(cudaStream_t stream);
void await_device();

// What events measure. Only matmuls advance it, each by about 1.
extern double clock_milliseconds;

} // namespace emulator
