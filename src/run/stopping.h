/* stopping.h: notices a signal, the STOP file or the time limit, and gets all ranks to agree. */
#pragma once
#include "grid/grid.h"
#include "settings/settings.h"

/* When several apply, the last of these counts. */
enum stop_reason { STOP_NONE, STOP_TIME_LIMIT, STOP_SIGNAL, STOP_FILE };

struct stopping {
    const struct grid *grid;
    char *stop_file; /* Or NULL. */
    double deadline; /* On clock_seconds; infinite when there is none. */
    double save_seconds, longest_gap, checked_at, looked_at;
    enum stop_reason reason;
};

/* From now on SIGTERM and SIGUSR1 only ask for a stop, and the time limit's clock runs. Calls nest;
 * the outermost release puts the earlier handlers back. */
void stopping_catch_signals(void);
void stopping_release_signals(void);

/* True once this process has been signalled. For work that ranks do apart. */
bool stopping_is_signalled(void);

/* Also catches SIGINT, which until now ends a start-up that has nothing to lose. `saved_bytes` is
 * what a stop must write. With `obeys_stop_file`, the run's STOP file counts. */
void stopping_begin(struct stopping *stopping, const struct grid *grid,
                    const struct settings *settings, double saved_bytes, bool obeys_stop_file);
/* Accepts a zeroed one. Removes the STOP file if it was obeyed. */
void stopping_end(struct stopping *stopping);
/* Fails with STATUS_STOPPED on every rank once any has a reason. Collective over all ranks. */
status stopping_check(struct stopping *stopping);
/* Replaces the estimate of a save's time, from which the time limit's margin is taken. */
void stopping_note_save(struct stopping *stopping, double seconds);
/* As in status.json: "signal", "time_limit" or "stop_file". */
const char *stopping_reason(const struct stopping *stopping);
