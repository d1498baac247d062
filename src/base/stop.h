/* stop.h: whether this process has been asked to stop. Every loop that can take long polls it. */
#pragma once
#include "base/status.h"

#include <stdbool.h>

/* The values are priorities: of several reasons, on any ranks, the highest counts. */
enum stop_reason { STOP_NONE = 0, STOP_TIME_LIMIT = 1, STOP_SIGNAL = 2, STOP_FILE = 3 };

/* These two are safe on any thread and in a signal handler. */
void stop_request(enum stop_reason reason);
enum stop_reason stop_requested(void);
void stop_forget(void);

/* Sets what stop_check calls on this thread to look at the clock and at files; NULL for nothing. */
void stop_set_poll(void (*poll)(void *context), void *context);
/* While deferred, stop_check passes on this thread. */
void stop_defer(bool is_deferred);
/* Fails with STATUS_STOPPED once a stop was requested. Cheap, and safe on any thread. Ranks learn
 * of a stop at different times, so the failure needs an agreement like any other. */
status stop_check(void);
/* Sleeps, but fails as stop_check does as soon as a stop is requested. */
status stop_sleep(double seconds);

/* The STATUS_STOPPED failure: "stopped by a signal". */
status stop_failure(enum stop_reason reason);
/* As in status.json: "signal", "time_limit" or "stop_file". */
const char *stop_name(enum stop_reason reason);
