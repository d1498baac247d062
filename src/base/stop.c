#include "base/stop.h"

#include "base/clock.h"

#include <stdatomic.h>

static const struct {
    const char *name, *words;
} reasons[] = {
    [STOP_TIME_LIMIT] = {"time_limit", "the time limit"},
    [STOP_SIGNAL] = {"signal", "a signal"},
    [STOP_FILE] = {"stop_file", "the STOP file"},
};

static atomic_int requested;
static _Thread_local void (*poll_function)(void *context);
static _Thread_local void *poll_context;
static _Thread_local bool deferred;

void stop_request(enum stop_reason reason) {
    int known = requested;
    while (known < (int)reason && !atomic_compare_exchange_weak(&requested, &known, (int)reason)) {
    }
}

enum stop_reason stop_requested(void) { return (enum stop_reason)atomic_load(&requested); }

void stop_forget(void) { requested = STOP_NONE; }

void stop_set_poll(void (*poll)(void *context), void *context) {
    poll_function = poll;
    poll_context = context;
}

void stop_defer(bool is_deferred) { deferred = is_deferred; }

status stop_check(void) {
    if (deferred) return OK;
    if (poll_function) poll_function(poll_context);
    const enum stop_reason reason = stop_requested();
    return reason == STOP_NONE ? OK : stop_failure(reason);
}

status stop_failure(enum stop_reason reason) {
    return fail(STATUS_STOPPED, "stopped by %s", reasons[reason].words);
}

const char *stop_name(enum stop_reason reason) { return reasons[reason].name; }

status stop_sleep(double seconds) {
    for (const double end = clock_seconds() + seconds; clock_seconds() < end;) {
        TRY(stop_check());
        nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    }
    return stop_check();
}
