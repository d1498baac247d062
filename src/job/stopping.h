/* stopping.h: looks for the STOP file and at the time limit, and agrees on a stop. */
#pragma once
#include "grid/grid.h"

struct stopping {
    const struct grid *grid;
    const char *output; /* The run's folder. */
    char *stop_file;
    /* A job that does not own the run leaves its STOP file to one that is training there. */
    bool owns_run;
    double deadline, looked_at;                   /* On clock_seconds. */
    double save_seconds, longest_gap, checked_at; /* On clock_awake_seconds. */
    double logged_margin;
    bool has_warned; /* That a save outlasts a preemption's grace time. */
};

/* From now on stop_check heeds the files and the time limit (seconds, or 0 for none). */
void stopping_begin(struct stopping *stopping, const struct grid *grid, const char *output,
                    double time_limit);
/* Accepts a zeroed one. Removes the STOP file if it was obeyed. May be called again. */
void stopping_end(struct stopping *stopping);
/* Fails with STATUS_STOPPED on every rank once any has a reason. Collective over all ranks. */
status stopping_check(struct stopping *stopping);
/* The ranks have learnt of each other's reasons in another way. */
void stopping_note_check(struct stopping *stopping);
/* After work was cut short: the failure that says why. stop_requested() is then the same on every
 * rank. Collective over all ranks. */
status stopping_agree(const struct stopping *stopping);
/* The time limit's margin is a save's duration: guessed from its size, and later measured. */
void stopping_expect_save(struct stopping *stopping, double bytes);
void stopping_note_save(struct stopping *stopping, double seconds);
/* A wait for a save is no gap between checks. */
void stopping_note_pause(struct stopping *stopping, double seconds);
