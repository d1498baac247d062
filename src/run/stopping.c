#include "run/stopping.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/memory.h"
#include "run/state.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static const double seconds_between_looks = 0.1; /* At a file system that may be shared. */
static const double unmeasured_bytes_per_second = 100e6;
static const double seconds_to_leave = 1;

static const struct {
    const char *name, *words;
} reasons[] = {
    [STOP_TIME_LIMIT] = {"time_limit", "the time limit"},
    [STOP_SIGNAL] = {"signal", "a signal"},
    [STOP_FILE] = {"stop_file", "the STOP file"},
};

static const int caught_signals[] = {SIGTERM, SIGUSR1, SIGINT};
static struct sigaction earlier_actions[COUNT_OF(caught_signals)];
static atomic_bool signalled;
static int catch_depth;
static double started_at, deadline = INFINITY; /* On clock_seconds. */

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
    deadline = INFINITY;
    for (size_t i = 0; i < COUNT_OF(caught_signals); i++)
        sigaction(caught_signals[i], &earlier_actions[i], NULL);
}

void stopping_set_deadline(const struct settings *settings) {
    const double limit = settings->run.time_limit.seconds;
    const char *text = getenv("T5MPI_DEADLINE");
    const double of_job = text ? strtod(text, NULL) : 0;
    deadline =
        fmin(limit > 0 ? started_at + limit : (double)INFINITY,
             of_job > 0 ? clock_seconds() + of_job - clock_unix_seconds() : (double)INFINITY);
}

/* The job script asks through a file, since mpirun does not pass signals on in time. */
static bool is_asked(void) {
    const char *request = getenv("T5MPI_STOP_REQUEST");
    return signalled || (request && path_exists(request));
}

bool stopping_is_due(void) { return is_asked() || clock_seconds() + seconds_to_leave >= deadline; }

const char *stopping_why_due(const struct grid *grid) {
    int reason = is_asked() ? STOP_SIGNAL : STOP_TIME_LIMIT;
    grid_reduce(grid, GRID_ALL, &reason, 1, MPI_INT, MPI_MAX);
    return reasons[reason].name;
}

void stopping_begin(struct stopping *stopping, const struct grid *grid,
                    const struct settings *settings, double saved_bytes, bool owns_run) {
    REQUIRE(catch_depth > 0);
    catch_signal(SIGINT);
    stopping_set_deadline(settings);
    *stopping = (struct stopping){
        .grid = grid,
        .output = settings->run.output,
        .stop_file = path_join(settings->run.output, "STOP"),
        .owns_run = owns_run,
        /* A cautious guess must still leave most of the job for work. */
        .save_seconds =
            fmin(saved_bytes / unmeasured_bytes_per_second, (deadline - started_at) / 8),
        .looked_at = -INFINITY,
    };
}

void stopping_end(struct stopping *stopping) {
    if (stopping->stop_file && stopping->reason == STOP_FILE && grid_is_leader(stopping->grid))
        unlink(stopping->stop_file);
    free(stopping->stop_file);
    stopping->stop_file = NULL;
}

static bool finds_stop_file(const struct stopping *stopping) {
    if (!path_exists(stopping->stop_file)) return false;
    /* A training job removes the file before it says that it has stopped, so look again. */
    return stopping->owns_run ||
           (!state_is(stopping->output, "running", NULL) && path_exists(stopping->stop_file));
}

/* Only the leader looks at files and at the clock, since both differ between nodes. */
static enum stop_reason leaders_reason(struct stopping *stopping) {
    const double now = clock_seconds();
    if (stopping->checked_at > 0)
        stopping->longest_gap = fmax(stopping->longest_gap, now - stopping->checked_at);
    stopping->checked_at = now;
    const double margin = 2 * stopping->save_seconds + stopping->longest_gap + seconds_to_leave;
    const bool is_late = now + margin >= deadline;
    if (signalled || is_late || now - stopping->looked_at >= seconds_between_looks) {
        stopping->looked_at = now;
        if (finds_stop_file(stopping)) return STOP_FILE;
        if (is_asked()) return STOP_SIGNAL;
    }
    return is_late ? STOP_TIME_LIMIT : STOP_NONE;
}

status stopping_check(struct stopping *stopping) {
    int reason = grid_is_leader(stopping->grid) ? (int)leaders_reason(stopping) : STOP_NONE;
    if (signalled && reason < STOP_SIGNAL) reason = STOP_SIGNAL;
    grid_reduce(stopping->grid, GRID_ALL, &reason, 1, MPI_INT, MPI_MAX);
    stopping->reason = (enum stop_reason)reason;
    if (reason == STOP_NONE) return OK;
    return fail(STATUS_STOPPED, "stopped by %s", reasons[reason].words);
}

void stopping_note_save(struct stopping *stopping, double seconds) {
    stopping->save_seconds = seconds;
    stopping->checked_at += stopping->checked_at > 0 ? seconds : 0;
}

const char *stopping_reason(const struct stopping *stopping) {
    return reasons[stopping->reason].name;
}
