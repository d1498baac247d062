/* clock.h: elapsed time and the time of day. */
#pragma once
#include <time.h>

/* Seconds since some fixed moment, never going back. */
static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The time of day, as seconds since 1970. */
static inline double clock_unix_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Like clock_seconds, but it stands still while the process is suspended. It takes a long gap
 * between two readings for a suspension, so some thread must read it at every tick. */
enum { CLOCK_TICK_MILLISECONDS = 250 };
double clock_awake_seconds(void);
