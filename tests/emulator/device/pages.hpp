// pages.hpp: memory between inaccessible pages, and the messages for touching them.
#pragma once
#include <cstddef>

namespace emulator {

// As bf16, float or double, these bytes are NaN.
constexpr unsigned char POISON = 0xff;

// Whole pages with a wide inaccessible margin on each side. They start inaccessible too.
class Pages {
  public:
    explicit Pages(size_t least_bytes);
    void set_accessible(bool accessible) const;
    // Frees the memory but keeps its addresses taken, so that any later use faults.
    void retire() const;
    // The last aligned place for `bytes`, so that an overrun soon reaches the margin.
    char *place_at_end(size_t bytes, size_t alignment) const;
    // Whether all is still poison just before, and from the end of, the `bytes` at `placed`.
    bool is_untouched_around(const char *placed, size_t bytes) const;

    char *begin;
    size_t size;
};

// From now on, a fault in a kernel or on device memory is explained before the process aborts.
void explain_faults();

} // namespace emulator
