// lanes.hpp: what the inline twins share with the code that runs a block.
//
// Each CUDA thread is a fiber. A lane runs alone until an instruction that needs its whole warp,
// leaves its operands in `exchange` and hands over to the next lane. After the last one, the
// scheduler carries the instruction out and starts the round again.
#pragma once
#include "cuda_runtime.h"
#include "fiber.hpp"

#include <functional>

namespace emulator {

constexpr unsigned WARP = 32, MOST_THREADS = 1024;

enum class Instruction {
    exit,
    block_barrier,
    warp_barrier,
    mma,
    mma_fp16,
    ldmatrix,
    ldmatrix_trans,
    shuffle,
    vote
};

struct Site {
    const char *file;
    int line;

    // As a default argument, this is the place of the call.
    static constexpr Site here(const char *in = __builtin_FILE(), int at = __builtin_LINE()) {
        return {in, at};
    }
};

struct Thread {
    Fiber fiber;
    Thread *next; // The scheduler, after a warp's last lane.
    Site site;
    Instruction waits_at;
    uint3 index;
    const char *stack;
};

// One is enough, since a warp has the processor to itself.
struct alignas(64) Exchange {
    uint32_t a[WARP][4], b[WARP][2]; // mma's operands; `a` also holds ldmatrix's rows.
    float c[WARP][4];
    uint32_t result[WARP][4];
    uint64_t offered[WARP], received[WARP];
    uint32_t choice[WARP]; // A shuffle's source lane, a vote, or the offset of a matrix row.
};

struct Block {
    uint3 index;
    dim3 size, grid;
    char *shared;
    size_t shared_bytes;
};

extern Thread *running; // NULL outside kernels.
extern Exchange exchange;
extern Block block;

inline unsigned lane() { return running->index.x % WARP; }

__forceinline__ void meet(Instruction instruction, Site site) {
    Thread *self = running;
    self->waits_at = instruction;
    self->site = site;
    running = self->next;
    switch_fiber(&self->fiber, &self->next->fiber);
}

void offer_matrix_row(const void *row);
void begin_copy(void *shared, const void *global, bool valid);
void commit_copies();
void await_copies(int groups_left);

// Arguments of the work that is queued next, by which two captures are compared.
void note_bytes(const void *argument, size_t bytes);
template <class... Arguments> void note_arguments(Arguments... arguments) {
#ifndef __clang__ // Only for the linter's sake.
    (__builtin_clear_padding(&arguments), ...);
#endif
    (note_bytes(&arguments, sizeof arguments), ...);
}

// What kernel<<<...>>> does: a refusal is left for cudaGetLastError.
void queue_kernel(const void *kernel, dim3 grid, int threads, size_t shared_bytes,
                  cudaStream_t stream, std::function<void()> thread_body);

} // namespace emulator
