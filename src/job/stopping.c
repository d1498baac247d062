#include "job/stopping.h"

#include "base/clock.h"
#include "base/dir_lock.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/stop.h"

#include <math.h>

static const double seconds_between_looks = 0.1; /* At a file system that may be shared. */
static const double unmeasured_bytes_per_second = 100e6;
static const double seconds_to_leave = 1;

static double deadline_of(double limit) {
    const char *text = getenv("T5MPI_DEADLINE");
    const double of_job = text ? strtod(text, NULL) : 0;
    return fmin(limit > 0 ? signals_began_at() + limit : (double)INFINITY,
                of_job > 0 ? clock_seconds() + of_job - clock_unix_seconds() : (double)INFINITY);
}

static bool finds_stop_file(const struct stopping *stopping) {
    if (!path_exists(stopping->stop_file)) return false;
    /* A training job removes the file before it gives up the folder, so look again. */
    return stopping->owns_run ||
           (!dir_lock_is_held(stopping->output) && path_exists(stopping->stop_file));
}

/* A stop may have to finish a save in flight, and then make its own. */
static double margin_of(const struct stopping *stopping) {
    return 2 * stopping->save_seconds + stopping->longest_gap + seconds_to_leave;
}

/* Only the leader looks at files and at the clock, since both differ between nodes. */
static void look(void *context) {
    struct stopping *stopping = context;
    const double now = clock_seconds();
    if (now + margin_of(stopping) >= stopping->deadline) stop_request(STOP_TIME_LIMIT);
    if (!stop_requested() && now - stopping->looked_at < seconds_between_looks) return;
    if (finds_stop_file(stopping)) stop_request(STOP_FILE);
    /* The job script asks through a file, since mpirun does not pass signals on in time. */
    const char *request = environment_value("T5MPI_STOP_REQUEST");
    if (request && path_exists(request)) stop_request(STOP_SIGNAL);
    stopping->looked_at = clock_seconds();
}

void stopping_begin(struct stopping *stopping, const struct grid *grid, const char *output,
                    double time_limit) {
    *stopping = (struct stopping){
        .grid = grid,
        .output = output,
        .stop_file = path_join(output, "STOP"),
        .deadline = deadline_of(time_limit),
        .looked_at = -INFINITY,
    };
    if (grid_is_leader(grid)) stop_set_poll(look, stopping);
}

void stopping_end(struct stopping *stopping) {
    if (!stopping->stop_file) return;
    stop_set_poll(NULL, NULL);
    if (stop_requested() == STOP_FILE && grid_is_leader(stopping->grid))
        unlink(stopping->stop_file);
    free(stopping->stop_file);
    stopping->stop_file = NULL;
}

status stopping_agree(const struct stopping *stopping) {
    stop_check();
    int reason = (int)stop_requested();
    grid_host_all_reduce(stopping->grid, GRID_ALL, &reason, 1, MPI_INT, MPI_MAX);
    stop_request((enum stop_reason)reason);
    return reason == STOP_NONE ? OK : stop_failure((enum stop_reason)reason);
}

void stopping_note_check(struct stopping *stopping) {
    const double now = clock_awake_seconds();
    if (stopping->checked_at > 0)
        stopping->longest_gap = fmax(stopping->longest_gap, now - stopping->checked_at);
    stopping->checked_at = now;
}

status stopping_check(struct stopping *stopping) {
    stopping_note_check(stopping);
    return stopping_agree(stopping);
}

void stopping_expect_save(struct stopping *stopping, double bytes) {
    /* A cautious guess must still leave most of the job for work. */
    stopping->save_seconds =
        fmin(bytes / unmeasured_bytes_per_second, (stopping->deadline - signals_began_at()) / 8);
}

static void warn_of_short_grace(struct stopping *stopping) {
    const char *text = environment_value("T5MPI_GRACE_SECONDS");
    const double grace = text ? strtod(text, NULL) : (double)INFINITY;
    const double needed = stopping->save_seconds + stopping->longest_gap;
    if (stopping->has_warned || needed <= grace) return;
    stopping->has_warned = true;
    log_warning(
        "a stop takes %s, and Slurm allows %s after a preemption. That would lose the steps "
        "since the last checkpoint, so set checkpoint.every to what you can afford to lose.",
        human_seconds(needed).text, human_seconds(grace).text);
}

void stopping_note_save(struct stopping *stopping, double seconds) {
    stopping->save_seconds = seconds;
    if (stop_requested()) return;
    warn_of_short_grace(stopping);
    if (isinf(stopping->deadline) || margin_of(stopping) < 2 * stopping->logged_margin) return;
    stopping->logged_margin = margin_of(stopping);
    log_info("To fit such a save, the job will stop %s before its time limit.",
             human_seconds(stopping->logged_margin).text);
}

void stopping_note_pause(struct stopping *stopping, double seconds) {
    stopping->checked_at += stopping->checked_at > 0 ? seconds : 0;
}
