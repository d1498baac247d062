// report.hpp: what the emulator tells a test: its counts at exit, or why it stops.
#pragma once
#include <cstdint>

namespace emulator {

struct Counts {
    uint64_t launches, products, collectives, fills, copies;
    uint64_t bytes_to_device, bytes_to_host, bytes_on_device, collective_bytes;
    uint64_t collective_groups;  // A collective outside a group is one too.
    uint64_t collective_streams; // The most that open communicators have used.
    uint64_t urgent_collectives; // On streams of high priority.
    uint64_t joins;              // Waits for an event, by streams of ordinary priority.
    uint64_t syncs;              // Calls in which the host waits for the device.
    uint64_t allocations, peak_device_bytes, leaked_allocations;
    uint64_t lt_products;     // Those of the products that cuBLASLt did.
    uint64_t graphs, replays; // Instantiated, and launched. Each launch counts the graph's calls.
    uint64_t checked_replays; // Against a fresh recording.
    uint64_t warp_products, matrix_loads, bank_conflicts;
    uint64_t kernel_bytes; // When traced: the device memory that each launch reads, and writes.
    uint64_t injected_failures;
    uint64_t gpus_used; // Bit n: memory was taken on the node's GPU n.
};

// Appended at exit, as a line of JSON, to the file that EMULATED_COUNTS names.
extern Counts counts;

// This process's rank under mpirun, else 0. It needs no MPI_Init.
int world_rank();

// For what a real card would do wrong, or hang on: prints the message and where, and aborts.
[[noreturn]] __attribute__((format(printf, 1, 2))) void die(const char *format, ...);

} // namespace emulator
