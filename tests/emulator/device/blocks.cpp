#include "blocks.hpp"

#include "instructions.hpp"
#include "machine.hpp"
#include "memory.hpp"
#include "pages.hpp"
#include "report.hpp"
#include "tracing.hpp"

namespace emulator {

Thread *running;
Block block;

namespace {

constexpr size_t CACHE_LINE = 64;
constexpr size_t SHARED_ALIGNMENT = 128;

Thread scheduler;
Thread threads[MOST_THREADS];
unsigned prepared_threads;
std::function<void()> kernel;

// Which of `count` things has turn number `turn`.
template <class T> T in_order(T turn, T count) {
    return machine().reversed ? count - 1 - turn : turn;
}

// A fiber serves the same thread of every block of every kernel.
[[noreturn]] void thread_main() {
    for (;;) {
        kernel();
        require_no_copy_in_flight();
        meet(Instruction::exit, {"the kernel's end", 0});
    }
}

void prepare_threads(unsigned count) {
    for (unsigned &index = prepared_threads; index < count; index++) {
        const Pages stack(STACK_BYTES);
        stack.set_accessible(true);
        Thread &thread = threads[index];
        // Staggered, or the tops of a warp's stacks would all fall in the same cache sets.
        thread.fiber.prepare(stack.begin, STACK_BYTES - index % WARP * 33 * CACHE_LINE % 4096,
                             thread_main);
        thread.index = {index, 0, 0};
        thread.stack = stack.begin;
        const unsigned lane = index % WARP, turn = in_order(lane, WARP);
        thread.next = turn + 1 < WARP ? &thread - lane + in_order(turn + 1, WARP) : &scheduler;
    }
}

void require_same_place(const Thread &a, const Thread &b, const char *problem) {
    if (a.waits_at != b.waits_at || a.site.line != b.site.line)
        die("%s: thread %u is at %s:%d, and thread %u at %s:%d", problem, a.index.x, a.site.file,
            a.site.line, b.index.x, b.site.file, b.site.line);
}

// Runs until the warp's lanes have all ended or are all at __syncthreads.
void run_warp(Thread *lanes) {
    Thread *first = &lanes[in_order(0u, WARP)];
    for (;;) {
        running = first;
        switch_fiber(&scheduler.fiber, &first->fiber);
        for (unsigned lane = 1; lane < WARP; lane++)
            require_same_place(lanes[0], lanes[lane], "the lanes of a warp have diverged");
        const Instruction instruction = first->waits_at;
        if (instruction == Instruction::exit || instruction == Instruction::block_barrier) return;
        execute(instruction);
    }
}

void run_block() {
    const unsigned warps = block.size.x / WARP;
    trace_boundary(Boundary::new_block);
    do {
        trace_boundary(Boundary::block_barrier);
        for (unsigned turn = 0; turn < warps; turn++)
            run_warp(&threads[size_t{WARP} * in_order(turn, warps)]);
        for (size_t warp = 1; warp < warps; warp++)
            require_same_place(threads[0], threads[WARP * warp],
                               "not all threads reach the same __syncthreads");
    } while (threads[0].waits_at != Instruction::exit);
}

const Pages &shared_pages() {
    static const Pages pages = [] {
        const Pages fresh(machine().card.shared_limit);
        fresh.set_accessible(true);
        memset(fresh.begin, POISON, fresh.size);
        return fresh;
    }();
    return pages;
}

} // namespace

void run_grid(dim3 grid, unsigned thread_count, size_t shared_bytes,
              const std::function<void()> &thread_body) {
    prepare_threads(thread_count);
    kernel = thread_body;
    trace_boundary(Boundary::new_launch);
    char *shared = shared_pages().place_at_end(shared_bytes, SHARED_ALIGNMENT);
    block = {{}, dim3(thread_count), grid, shared, shared_bytes};
    const uint64_t blocks = uint64_t{grid.x} * grid.y * grid.z;
    for (uint64_t turn = 0; turn < blocks; turn++) {
        const uint64_t index = in_order(turn, blocks);
        block.index = {static_cast<unsigned>(index % grid.x),
                       static_cast<unsigned>(index / grid.x % grid.y),
                       static_cast<unsigned>(index / grid.x / grid.y)};
        run_block();
        memset(shared, POISON, shared_bytes);
    }
    running = nullptr;
    if (!shared_pages().is_untouched_around(shared, shared_bytes))
        die("a kernel wrote outside its %zu bytes of shared memory", shared_bytes);
    require_no_overrun();
}

} // namespace emulator
