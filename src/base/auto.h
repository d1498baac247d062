/* auto.h: local variables that are released when their block ends, so that TRY may return at any
 * point. Always initialize one. Jansson's json_auto_t is the same for a JSON value. */
#pragma once
#include <stdlib.h>
#include <unistd.h>

/* Calls `release` with the variable's address, as in AUTO(buffer_free) struct buffer text = {0}. */
#define AUTO(release) __attribute__((cleanup(release)))
/* For a pointer to the heap, or NULL. */
#define AUTO_FREE AUTO(auto_free)
/* For a file descriptor, or -1. */
#define AUTO_CLOSE AUTO(auto_close)

static inline void auto_free(const void *pointer) { free(*(void *const *)pointer); }

static inline void auto_close(const int *descriptor) {
    if (*descriptor >= 0) close(*descriptor);
}
