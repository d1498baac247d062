#include "pages.hpp"

#include "report.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace emulator {
namespace {

constexpr size_t MARGIN = 2 << 20;
constexpr size_t WATCHED_BEFORE = 256;
constexpr int RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

size_t rounded_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

bool is_poison(const char *begin, const char *end) {
    unsigned char common = POISON;
    for (const char *byte = begin; byte < end; byte++) common &= static_cast<unsigned char>(*byte);
    return common == POISON;
}

} // namespace

Pages::Pages(size_t least_bytes) {
    size = rounded_up(least_bytes + WATCHED_BEFORE, static_cast<size_t>(getpagesize()));
    void *reserved = mmap(nullptr, size + 2 * MARGIN, PROT_NONE, RESERVED, -1, 0);
    if (reserved == MAP_FAILED) die("cannot reserve %zu bytes of addresses", size);
    begin = static_cast<char *>(reserved) + MARGIN;
}

void Pages::set_accessible(bool accessible) const {
    if (mprotect(begin, size, accessible ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
        die("cannot change the protection of %zu bytes", size);
}

void Pages::retire() const {
    if (mmap(begin, size, PROT_NONE, RESERVED | MAP_FIXED, -1, 0) == MAP_FAILED)
        die("cannot free %zu bytes", size);
}

char *Pages::place_at_end(size_t bytes, size_t alignment) const {
    return begin + size - rounded_up(bytes, alignment);
}

bool Pages::is_untouched_around(const char *placed, size_t bytes) const {
    return is_poison(placed - WATCHED_BEFORE, placed) && is_poison(placed + bytes, begin + size);
}

} // namespace emulator
