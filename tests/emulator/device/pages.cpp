#include "pages.hpp"

#include "lanes.hpp"
#include "memory.hpp"
#include "report.hpp"

#include <csignal>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

namespace emulator {
namespace {

constexpr size_t MARGIN = 2 << 20;
constexpr size_t WATCHED_BEFORE = 256;
constexpr int RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct sigaction earlier_handler;

size_t rounded_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

bool is_poison(const char *begin, const char *end) {
    unsigned char common = POISON;
    for (const char *byte = begin; byte < end; byte++) common &= static_cast<unsigned char>(*byte);
    return common == POISON;
}

void on_fault(int, siginfo_t *fault, void *) {
    if (running) die("a kernel touched %p, outside device and shared memory", fault->si_addr);
    if (space_of(fault->si_addr, 1) == Space::device)
        die("host code touched device memory at %p", fault->si_addr);
    sigaction(SIGSEGV, &earlier_handler, nullptr); // The access is tried again, for that handler.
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

void explain_faults() {
    static bool installed;
    if (std::exchange(installed, true)) return;
    struct sigaction handler = {};
    handler.sa_sigaction = on_fault;
    handler.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &handler, &earlier_handler);
}

} // namespace emulator
