#include "run/stopping.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/memory.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static const double seconds_between_looks = 0.1; /* At a file system that may be shared. */
static const double unmeasured_bytes_per_second = 100e6;
static const double seconds_to_leave = 1;

static const int caught_signals[] = {SIGTERM, SIGUSR1, SIGINT};
static struct sigaction earlier_actions[COUNT_OF(caught_signals)];
static atomic_bool signalled;
static int catch_depth;
static double started_at;

/* Slurm signals a rank two or three times, so a repeat means nothing more. */
static void note_signal(int number) {
    (void)number;
    signalled = true;
}

static void catch_signal(int number) {
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

void stopping_catch_signals(void) {
    if (catch_depth++) return;
    started_at = clock_seconds();
    signalled = false;
    for (size_t i = 0; i < COUNT_OF(caught_signals); i++)
        sigaction(caught_signals[i], NULL, &earlier_actions[i]);
    catch_signal(SIGTERM);
    catch_signal(SIGUSR1);
}

void stopping_release_signals(void) {
    if (--catch_depth) return;
    for (size_t i = 0; i < COUNT_OF(caught_signals); i++)
        sigaction(caught_signals[i], &earlier_actions[i], NULL);
}

bool stopping_is_signalled(void) { return signalled; }

static double deadline_of(const struct settings *settings) {
    const double limit = settings->run.time_limit.seconds;
    const char *text = getenv("T5MPI_DEADLINE");
    const double of_job = text ? strtod(text, NULL) : 0;
    return fmin(limit > 0 ? started_at + limit : (double)INFINITY,
                of_job > 0 ? clock_seconds() + of_job - clock_unix_seconds() : (double)INFINITY);
}

void stopping_begin(struct stopping *stopping, const struct grid *grid,
                    const struct settings *settings, double saved_bytes, bool obeys_stop_file) {
    REQUIRE(catch_depth > 0);
    catch_signal(SIGINT);
    const double deadline = deadline_of(settings);
    *stopping = (struct stopping){
        .grid = grid,
        .stop_file = obeys_stop_file ? path_join(settings->run.output, "STOP") : NULL,
        .deadline = deadline,
        /* A cautious guess must still leave most of the job for work. */
        .save_seconds =
            fmin(saved_bytes / unmeasured_bytes_per_second, (deadline - started_at) / 8),
        .looked_at = -INFINITY,
    };
}

void stopping_end(struct stopping *stopping) {
    if (stopping->reason == STOP_FILE && grid_is_leader(stopping->grid))
        unlink(stopping->stop_file);
    free(stopping->stop_file);
    stopping->stop_file = NULL;
}

/* Only the leader looks at files and at the clock, since both differ between nodes. */
static enum stop_reason leaders_reason(struct stopping *stopping) {
    const double now = clock_seconds();
    if (stopping->checked_at > 0)
        stopping->longest_gap = fmax(stopping->longest_gap, now - stopping->checked_at);
    stopping->checked_at = now;
    const double margin = 2 * stopping->save_seconds + stopping->longest_gap + seconds_to_leave;
    const bool is_late = now + margin >= stopping->deadline;
    if (signalled || is_late || now - stopping->looked_at >= seconds_between_looks) {
        stopping->looked_at = now;
        const char *request = getenv("T5MPI_STOP_REQUEST");
        if (stopping->stop_file && path_exists(stopping->stop_file)) return STOP_FILE;
        if (request && path_exists(request)) return STOP_SIGNAL;
    }
    return is_late ? STOP_TIME_LIMIT : STOP_NONE;
}

status stopping_check(struct stopping *stopping) {
    int reason = grid_is_leader(stopping->grid) ? (int)leaders_reason(stopping) : STOP_NONE;
    if (signalled && reason < STOP_SIGNAL) reason = STOP_SIGNAL;
    grid_reduce(stopping->grid, GRID_ALL, &reason, 1, MPI_INT, MPI_MAX);
    stopping->reason = (enum stop_reason)reason;
    if (reason == STOP_NONE) return OK;
    return fail(STATUS_STOPPED, "stopped by %s",
                reason == STOP_FILE     ? "the STOP file"
                : reason == STOP_SIGNAL ? "a signal"
                                        : "the time limit");
}

void stopping_note_save(struct stopping *stopping, double seconds) {
    stopping->save_seconds = seconds;
    stopping->checked_at += stopping->checked_at > 0 ? seconds : 0;
}

const char *stopping_reason(const struct stopping *stopping) {
    return stopping->reason == STOP_FILE     ? "stop_file"
           : stopping->reason == STOP_SIGNAL ? "signal"
                                             : "time_limit";
}
