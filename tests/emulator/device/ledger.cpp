#include "ledger.hpp"

#include "machine.hpp"
#include "report.hpp"

#include <atomic>
#include <cstdlib>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace emulator {
namespace {

using Tally = std::atomic<size_t>;
constexpr size_t MOST_GPUS = 64;

Tally *open_ledger() {
    static Tally own[MOST_GPUS];
    const char *path = getenv("EMULATED_LEDGER");
    if (!path) return own;
    const int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof own) != 0) die("cannot write %s", path);
    void *shared = mmap(nullptr, sizeof own, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) die("cannot map %s", path);
    close(file);
    return static_cast<Tally *>(shared);
}

Tally &in_use(int gpu) {
    static Tally *const ledger = open_ledger();
    return ledger[static_cast<size_t>(gpu) % MOST_GPUS];
}

} // namespace

bool take_bytes(int gpu, size_t bytes) {
    size_t before = in_use(gpu);
    while (bytes <= machine().card.memory - before)
        if (in_use(gpu).compare_exchange_weak(before, before + bytes)) return true;
    return false;
}

void return_bytes(int gpu, size_t bytes) { in_use(gpu) -= bytes; }

size_t free_bytes(int gpu) { return machine().card.memory - in_use(gpu); }

} // namespace emulator
