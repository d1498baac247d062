/* memory.c: the ops of the cpu back end that do not compute. */
#include "backend/cpu/cpu.h"

#include "base/arena.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

void cpu_destroy(struct backend *backend) {
    struct cpu *cpu = backend->state;
    if (!cpu) return; /* It was only described. */
    cpu_end_flushing(backend->request.threads);
    if (cpu->onednn) onednn_destroy(cpu->onednn);
    free(cpu);
}

void *cpu_allocate(struct backend *backend, size_t bytes, bool pinned) {
    (void)backend, (void)pinned;
    const bool huge = bytes >= HUGE_PAGE;
    void *memory;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : ARENA_ALIGNMENT, bytes) != 0) return NULL;
    if (huge) madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE); /* Only a wish. */
    return memory;
}

status cpu_finish(struct backend *backend) { return ((struct cpu *)backend->state)->failure; }

float *cpu_scratch(const struct backend *backend, int64_t floats) {
    REQUIRE((size_t)floats * sizeof(float) <= backend->scratch_bytes);
    return backend->scratch;
}
