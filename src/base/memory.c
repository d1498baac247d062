#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

static void *or_exit(void *memory, size_t count, size_t size) {
    if (memory) return memory;
    fprintf(stderr, "t5mpi: out of host memory, asking for %zu x %zu bytes.\n", count, size);
    _Exit(1);
}

void *memory_new(size_t count, size_t size) {
    return or_exit(calloc(count ? count : 1, size), count, size);
}

void *memory_reserve(void *array, size_t *capacity, size_t needed, size_t size) {
    if (array && needed <= *capacity) return array;
    *capacity = needed + needed / 2 + 8;
    return or_exit(reallocarray(array, *capacity, size), *capacity, size);
}

size_t memory_peak(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_maxrss * 1024;
}
