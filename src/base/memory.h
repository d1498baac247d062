/* memory.h: host allocations for bookkeeping. Running out here ends the process. */
#pragma once
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Returns `count` zeroed elements, never NULL. Release with free. */
__attribute__((returns_nonnull)) void *memory_new(size_t count, size_t size);
/* Returns `array` with room for `needed` elements, growing it and `capacity` geometrically. */
__attribute__((returns_nonnull)) void *memory_reserve(void *array, size_t *capacity, size_t needed,
                                                      size_t size);
/* The most memory that this process has had resident, in bytes. */
size_t memory_peak(void);
