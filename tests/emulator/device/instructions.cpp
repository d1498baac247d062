#include "instructions.hpp"

#include "cuda_fp16.h"
#include "machine.hpp"
#include "memory.hpp"
#include "pages.hpp"
#include "report.hpp"
#include "tracing.hpp"

#include <algorithm>
#include <vector>

namespace emulator {

Exchange exchange;

namespace {

constexpr size_t CHUNK = 16; // The bytes of a matrix row, and of an asynchronous copy.

struct Copy {
    void *to;
    const void *from; // NULL for zeros.
    int64_t group;
};

struct CopyQueue {
    std::vector<Copy> in_flight;
    int64_t groups;
};

CopyQueue copy_queues[MOST_THREADS]; // By thread.

void require_sm80(const char *instruction) {
    const Card &card = machine().card;
    if (card.major < 8) die("%s needs sm_80, which the %s lacks", instruction, card.key);
}

void require_aligned(const void *address, const char *what) {
    if (reinterpret_cast<uintptr_t>(address) % CHUNK != 0)
        die("%s at %p is misaligned", what, address);
}

// Returns its offset.
uint32_t require_shared_chunk(const void *address, const char *what) {
    require_aligned(address, what);
    if (!is_within(address, CHUNK, block.shared, block.shared_bytes))
        die("%s at %p is outside shared memory", what, address);
    return static_cast<uint32_t>(static_cast<const char *>(address) - block.shared);
}

float from_bf16(uint16_t bits) { return __uint_as_float(uint32_t{bits} << 16); }
float from_fp16(uint16_t bits) { return __half2float({bits}); }

// The layouts are drawn in warp.cuh.
template <float decode(uint16_t)> void multiply() {
    using Row = float __attribute__((vector_size(8 * sizeof(float))));
    const auto low_half = [](uint32_t pair) { return decode(static_cast<uint16_t>(pair)); };
    const auto high_half = [&](uint32_t pair) { return low_half(pair >> 16); };
    counts.warp_products++;
    alignas(Row) float a[WARP][2][4], b[16][8];
    for (unsigned lane = 0; lane < WARP; lane++) {
        for (unsigned part = 0; part < 4; part++) {
            a[lane][0][part] = low_half(exchange.a[lane][part]);
            a[lane][1][part] = high_half(exchange.a[lane][part]);
        }
        for (unsigned part = 0; part < 2; part++) {
            const unsigned inner = 8 * part + 2 * (lane % 4);
            b[inner][lane / 4] = low_half(exchange.b[lane][part]);
            b[inner + 1][lane / 4] = high_half(exchange.b[lane][part]);
        }
    }
    for (unsigned quad = 0; quad < 8; quad++) {
        Row upper = {}, lower = {}; // Rows `quad` and `quad` + 8.
#pragma GCC unroll 16
        for (unsigned inner = 0; inner < 16; inner++) {
            const float *parts = &a[4 * quad + inner % 8 / 2][inner % 2][inner / 8 * 2];
            Row b_row;
            memcpy(&b_row, b[inner], sizeof b_row);
            upper += parts[0] * b_row;
            lower += parts[1] * b_row;
        }
        for (unsigned t = 0; t < 4; t++) {
            const float *c = exchange.c[4 * quad + t];
            const float sums[4] = {c[0] + upper[2 * t], c[1] + upper[2 * t + 1],
                                   c[2] + lower[2 * t], c[3] + lower[2 * t + 1]};
            memcpy(exchange.result[4 * quad + t], sums, sizeof sums);
        }
    }
}

// A row covers 4 of the 32 banks. Different rows in the same banks take a pass each.
unsigned extra_passes(const uint32_t *offsets) {
    unsigned banks = 0;
    for (unsigned row = 0; row < 8; row++) banks |= 1u << offsets[row] / CHUNK % 8;
    if (banks == 0xff) return 0;
    unsigned rows_in[8] = {};
    for (unsigned row = 0; row < 8; row++)
        if (!std::count(offsets, offsets + row, offsets[row])) rows_in[offsets[row] / CHUNK % 8]++;
    return *std::max_element(rows_in, rows_in + 8) - 1;
}

void load_matrices(bool transposed) {
    counts.matrix_loads++;
    for (size_t matrix = 0; matrix < 4; matrix++) {
        counts.bank_conflicts += extra_passes(&exchange.choice[8 * matrix]);
        uint16_t rows[8][8], columns[8][8];
        memcpy(rows, exchange.a[8 * matrix], sizeof rows);
        for (unsigned i = 0; transposed && i < 8; i++)
            for (unsigned j = 0; j < 8; j++) columns[i][j] = rows[j][i];
        const auto &source = transposed ? columns : rows;
        for (size_t lane = 0; lane < WARP; lane++)
            memcpy(&exchange.result[lane][matrix], &source[lane / 4][lane % 4 * 2], 4);
    }
}

} // namespace

void execute(Instruction instruction) {
    switch (instruction) {
    case Instruction::warp_barrier: return trace_boundary(Boundary::warp_barrier);
    case Instruction::mma: require_sm80("mma on bf16"); return multiply<from_bf16>();
    case Instruction::mma_fp16: return multiply<from_fp16>();
    case Instruction::ldmatrix: return load_matrices(false);
    case Instruction::ldmatrix_trans: return load_matrices(true);
    case Instruction::shuffle:
        for (unsigned lane = 0; lane < WARP; lane++)
            exchange.received[lane] = exchange.offered[exchange.choice[lane]];
        return;
    case Instruction::vote:
        exchange.received[0] = std::count(exchange.choice, exchange.choice + WARP, 0u) < WARP;
        return;
    default: return;
    }
}

// The row is read as its lane arrives, so that a missing __syncwarp before the load shows.
void offer_matrix_row(const void *row) {
    exchange.choice[lane()] = require_shared_chunk(row, "a row of ldmatrix");
    trace_access(row, CHUNK, false);
    memcpy(exchange.a[lane()], row, CHUNK);
}

// The target is poison from now until the wait.
void begin_copy(void *shared, const void *global, bool valid) {
    require_sm80("cp.async");
    require_shared_chunk(shared, "the target of cp_async");
    if (valid) {
        require_aligned(global, "the source of cp_async");
        require_device_memory(global, CHUNK, "the source of cp_async");
        trace_access(global, CHUNK, false);
    }
    trace_access(shared, CHUNK, true);
    memset(shared, POISON, CHUNK);
    CopyQueue &queue = copy_queues[running->index.x];
    queue.in_flight.push_back({shared, valid ? global : nullptr, queue.groups});
}

void commit_copies() {
    require_sm80("cp.async.commit_group");
    copy_queues[running->index.x].groups++;
}

void await_copies(int groups_left) {
    require_sm80("cp.async.wait_group");
    static const char zeros[CHUNK] = {};
    auto &[in_flight, groups] = copy_queues[running->index.x];
    auto copy = in_flight.begin();
    for (; copy != in_flight.end() && copy->group < groups - groups_left; ++copy) {
        trace_access(copy->to, CHUNK, true);
        memcpy(copy->to, copy->from ? copy->from : zeros, CHUNK);
    }
    in_flight.erase(in_flight.begin(), copy);
}

void require_no_copy_in_flight() {
    if (!copy_queues[running->index.x].in_flight.empty())
        die("a thread ends with a cp_async in flight");
}

} // namespace emulator
