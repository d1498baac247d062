// pages.hpp: memory between inaccessible pages.
#pragma once
#include <cstddef>
#include <cstdint>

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

inline bool is_within(const void *address, size_t bytes, const char *begin, size_t size) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin);
    return offset < size && bytes <= size - offset;
}

} // namespace emulator
