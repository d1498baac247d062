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
    MOST_QUEUES = 64,
};

int cpu_most_parts(const struct backend *backend) {
    return backend->request.threads == 1 ? 1 : PARTS_PER_THREAD * backend->request.threads;
}

/* Items that one thread starts on, in a cache line of their own. */
struct queue {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
};

/* A thread gets the same share in one op after another, so its rows stay in its own cache: a line
 * from another chiplet or socket is as slow as memory. It then steals what other threads have left.
 * A run is half of what its queue holds, within `least` and `most`. */
static void share_out(int threads, int64_t items, int64_t least, int64_t most, cpu_task *task,
                      const void *context) {
    struct queue queues[MOST_QUEUES];
    const int count = (int)min_of(threads, MOST_QUEUES);
    for (int i = 0; i < count; i++) {
        const struct range share = range_share(items, count, i);
        atomic_init(&queues[i].next, share.first);
        queues[i].end = share.first + share.count;
    }
#pragma omp parallel num_threads(threads)
    for (int i = 0, thread = omp_get_thread_num(); i < count; i++) {
        struct queue *queue = &queues[(thread * count / threads + i) % count];
        for (int64_t first = queue->next; first < queue->end;) {
            const int64_t run = min_of(most, max_of(least, (queue->end - first) / 2));
            const int64_t end = min_of(queue->end, first + run);
            if (!atomic_compare_exchange_weak(&queue->next, &first, end)) continue;
            task(context, (struct part){first, end, .thread = thread});
            first = queue->next;
        }
    }
}

struct fixed_parts {
    int64_t items;
    int count;
    cpu_task *task;
    const void *context;
};

static void run_fixed_part(const void *context, struct part one) {
    const struct fixed_parts *parts = context;
    const struct range share = range_share(parts->items, parts->count, one.first);
    parts->task(parts->context,
                (struct part){share.first, share.first + share.count, (int)one.first, one.thread});
}

int cpu_split(const struct backend *backend, int64_t items, int64_t cost, cpu_task *task,
              const void *context) {
    if (items == 0) return 0;
    const int64_t worthwhile = min_of(items, items * cost / LEAST_PART_COST);
    const int parts = (int)max_of(1, min_of(worthwhile, cpu_most_parts(backend)));
    if (parts == 1)
        task(context, (struct part){.end = items});
    else
        share_out(backend->request.threads, parts, 1, 1, run_fixed_part,
                  &(struct fixed_parts){items, parts, task, context});
    return parts;
}

void cpu_split_guided(const struct backend *backend, int64_t items, int64_t cost, cpu_task *task,
                      const void *context) {
    const int64_t least = divide_up(LEAST_PART_COST, max_of(cost, 1));
    if (backend->request.threads == 1 || items < 2 * least)
        task(context, (struct part){.end = items});
    else
        share_out(backend->request.threads, items, least, items, task, context);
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
