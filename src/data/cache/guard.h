/* guard.h: ends the job with a message when a mapped file of the cache shrinks or becomes
 * unreadable, which the kernel reports with SIGBUS. Private to the cache. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct mapping {
    const char *bytes; /* NULL for an empty file. */
    size_t size;
    char *path;
    uint32_t last_word;
    struct mapping *next; /* Among those that are guarded. */
};

/* The mapping must stay at its address until it is released. */
void cache_guard(struct mapping *mapping);
void cache_guard_release(struct mapping *mapping);
/* Call this before each read: a file that is cut within a page gives zeros and no signal. */
void cache_guard_check(const struct mapping *mapping);
