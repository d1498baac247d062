// memory.hpp: device and pinned allocations. Device memory is accessible only while the device
// runs.
#pragma once
#include <cstddef>

namespace emulator {

enum class Space {
    pageable,
    pinned,
    device,  // Of the current GPU.
    invalid, // Past the end of the allocation that it starts in, or on another GPU.
};

Space space_of(const void *begin, size_t bytes);
// Aborts unless all the bytes are in one allocation on the current GPU.
void require_device_memory(const void *begin, size_t bytes, const char *what);

// While one exists, the calling thread may touch the current GPU's memory.
struct DeviceAccess {
    DeviceAccess();
    ~DeviceAccess();
};

// Aborts if the alignment gap around an allocation has been written.
void require_no_overrun();

// Whether so much memory is in use that work is counted and not done.
bool is_dry();

} // namespace emulator
