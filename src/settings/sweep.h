/* sweep.h: the settings of each cell of an input's [sweep]. */
#pragma once
#include "settings/settings.h"

struct sweep_cell {
    char *name; /* Of its folder in the sweep's; "." for that folder itself. Safe in any syntax. */
    struct settings *settings;
    size_t task; /* The task of a Slurm array that takes it, from 1. */
    /* For a cell that differs from a run only in [decode]: the name of that run, an earlier cell of
     * the same task, whose weights it uses. Else NULL. */
    const char *trained;
};

struct sweep {
    char *folder; /* run.output; NULL for an input without a sweep, which has one cell. */
    struct sweep_cell *cells;
    size_t count, tasks;
    size_t own_task; /* From $T5MPI_SWEEP_TASK, or 0 for all. */
};

/* The arguments are those of settings_load. Free `out` whether or not this fails. */
status sweep_load(struct sweep *out, const char *path, char *const *overrides, int count);
void sweep_free(struct sweep *sweep);
