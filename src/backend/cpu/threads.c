/* threads.c: divides an op among OpenMP threads, and sets their signal mask and FP mode. */
#include "backend/cpu/cpu.h"

#include "base/signals.h"

#include <omp.h>
#include <stdatomic.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum {
    PARTS_PER_THREAD = 4,    /* Lets threads make up for ragged rows and for busy cores. */
    LEAST_PART_COST = 16384, /* Less is done sooner than another thread wakes. */
};

int cpu_most_parts(const struct backend *backend) {
    return backend->request.threads == 1 ? 1 : PARTS_PER_THREAD * backend->request.threads;
}

int cpu_split(const struct backend *backend, int64_t items, int64_t cost, cpu_task *task,
              const void *context) {
    if (items == 0) return 0;
    const int64_t worthwhile = min_of(items, items * cost / LEAST_PART_COST);
    const int parts = (int)min_of(worthwhile, cpu_most_parts(backend));
    if (parts <= 1) {
        task(context, (struct part){.end = items});
        return 1;
    }
#pragma omp parallel for schedule(dynamic) num_threads(backend->request.threads)
    for (int index = 0; index < parts; index++) {
        const struct range share = range_share(items, parts, index);
        task(context,
             (struct part){share.first, share.first + share.count, index, omp_get_thread_num()});
    }
    return parts;
}

/* OpenMP's own guided schedule starts with a thread's whole share, and hides where a run ends. */
void cpu_split_guided(const struct backend *backend, int64_t items, int64_t cost, cpu_task *task,
                      const void *context) {
    const int threads = backend->request.threads;
    const int64_t least = divide_up(LEAST_PART_COST, max_of(cost, 1));
    if (threads == 1 || items < 2 * least) {
        task(context, (struct part){.end = items});
        return;
    }
    _Atomic int64_t next = 0;
#pragma omp parallel num_threads(threads)
    for (int64_t first = next; first < items;) {
        const int64_t end = min_of(items, first + max_of(least, (items - first) / (2 * threads)));
        if (!atomic_compare_exchange_weak(&next, &first, end)) continue;
        task(context, (struct part){first, end, .thread = omp_get_thread_num()});
        first = next;
    }
}

int cpu_claim_threads(int wanted) {
    int given = 1;
    omp_set_dynamic(false);
#pragma omp parallel num_threads(wanted)
    if (omp_get_thread_num() == 0) given = omp_get_num_threads();
    return given;
}

void cpu_block_signals(int threads) {
#pragma omp parallel num_threads(threads)
    if (omp_get_thread_num() > 0) signals_block();
}

#ifdef __x86_64__

enum { FLUSH_BITS = 0x8040 }; /* Of MXCSR: subnormal results, and subnormal operands. */

static _Thread_local int flushing_depth;
static _Thread_local unsigned callers_bits;

/* A thread that OpenMP starts later inherits the caller's mode. */
static void set_flush_bits(unsigned bits, int threads) {
#pragma omp parallel num_threads(threads)
    _mm_setcsr((_mm_getcsr() & ~(unsigned)FLUSH_BITS) | bits);
    _mm_setcsr((_mm_getcsr() & ~(unsigned)FLUSH_BITS) | bits); /* LLVM's runtime restores it. */
}

void cpu_begin_flushing(int threads) {
    if (flushing_depth++ == 0) callers_bits = _mm_getcsr() & FLUSH_BITS;
    set_flush_bits(FLUSH_BITS, threads);
}

void cpu_end_flushing(int threads) {
    if (--flushing_depth == 0) set_flush_bits(callers_bits, threads);
}

#else /* Other processors take subnormal numbers at about full speed. */

void cpu_begin_flushing(int threads) { (void)threads; }
void cpu_end_flushing(int threads) { (void)threads; }

#endif
