#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>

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

/* Not getrusage, whose figure starts at that of the program that launched this one. */
size_t memory_peak(void) {
    FILE *file = fopen("/proc/self/status", "r");
    if (!file) return 0;
    size_t kibibytes = 0;
    for (char line[128]; !kibibytes && fgets(line, sizeof line, file);)
        if (sscanf(line, "VmHWM: %zu", &kibibytes) != 1) kibibytes = 0;
    fclose(file);
    return kibibytes * 1024;
}
