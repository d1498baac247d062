/* stopping.h: notices a signal, the STOP file or the time limit, and gets all ranks to agree. */
#pragma once
#include "grid/grid.h"
#include "settings/settings.h"

/* When several apply, the last of these counts. */
enum stop_reason { STOP_NONE, STOP_TIME_LIMIT, STOP_SIGNAL, STOP_FILE };

struct stopping {
    const struct grid *grid;
    const char *output; /* The run's folder. */
    char *stop_file;
    bool owns_run;
    double save_seconds, longest_gap, checked_at, looked_at;
    enum stop_reason reason;
};

/* From now on SIGTERM and SIGUSR1 only ask for a stop, and the time limit's clock runs. Calls nest;
 * the outermost release puts the earlier handlers back. */
void stopping_catch_signals(void);
void stopping_release_signals(void);

/* Takes the time limit from the settings and from the job script. stopping_begin does it too. */
void stopping_set_deadline(const struct settings *settings);
/* For work that ranks do apart, with nothing to save: true once this process has been asked to stop
 * or its time is up. */
bool stopping_is_due(void);
/* After such work was cut short: why, as in status.json. Collective over all ranks. */
const char *stopping_why_due(const struct grid *grid);

/* Also catches SIGINT, which until now ends a start-up that has nothing to lose. `saved_bytes` is
 * what a stop must write. A job that does not own the run leaves its STOP file to one that is
 * training there. */
void stopping_begin(struct stopping *stopping, const struct grid *grid,
                    const struct settings *settings, double saved_bytes, bool owns_run);
/* Accepts a zeroed one. Removes the STOP file if it was obeyed. May be called again. */
void stopping_end(struct stopping *stopping);
/* Fails with STATUS_STOPPED on every rank once any has a reason. Collective over all ranks. */
status stopping_check(struct stopping *stopping);
/* Replaces the estimate of a save's time, from which the time limit's margin is taken. */
void stopping_note_save(struct stopping *stopping, double seconds);
/* As in status.json: "signal", "time_limit" or "stop_file". */
const char *stopping_reason(const struct stopping *stopping);
