#include "report.hpp"

#include "lanes.hpp"

#include <cinttypes>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <execinfo.h>
#include <iterator>
#include <unistd.h>

namespace emulator {

Counts counts;

int world_rank() {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!rank) rank = getenv("PMI_RANK"); // MPICH
    return rank ? static_cast<int>(strtol(rank, nullptr, 10)) : 0;
}

__attribute__((destructor)) static void write_counts() {
    const char *path = getenv("EMULATED_COUNTS");
    if (!path) return;
    FILE *file = fopen(path, "a"); // The line is one write, so ranks may share the file.
    if (!file) die("cannot append to %s", path);
    fprintf(file, "{\"rank\": %d", world_rank());
#define WRITE(field) fprintf(file, ", \"" #field "\": %" PRIu64, counts.field)
    WRITE(launches), WRITE(products), WRITE(collectives), WRITE(fills), WRITE(copies);
    WRITE(bytes_to_device), WRITE(bytes_to_host), WRITE(bytes_on_device), WRITE(collective_bytes);
    WRITE(collective_groups), WRITE(collective_streams), WRITE(urgent_collectives), WRITE(joins);
    WRITE(syncs), WRITE(allocations), WRITE(peak_device_bytes), WRITE(leaked_allocations);
    WRITE(lt_products), WRITE(warp_products), WRITE(kernel_bytes);
    WRITE(graphs), WRITE(replays), WRITE(checked_replays);
    WRITE(matrix_loads), WRITE(bank_conflicts), WRITE(injected_failures), WRITE(gpus_used);
#undef WRITE
    fputs("}\n", file);
    fclose(file);
}

void die(const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "emulator: %s\n", message);
    if (running && running->next)
        fprintf(stderr, "  in thread %u of block (%u, %u, %u)\n", running->index.x, block.index.x,
                block.index.y, block.index.z);
    void *frames[12]; // For `addr2line -Cfie PROGRAM OFFSET`.
    backtrace_symbols_fd(frames, backtrace(frames, std::size(frames)), STDERR_FILENO);
    signal(SIGABRT, SIG_DFL); // Open MPI's handler would bury the message.
    abort();
}

} // namespace emulator
