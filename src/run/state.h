/* state.h: status.json, and its copy for the job script in $T5MPI_STATUS_FILE. For one rank. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

struct state {
    const char *name; /* running, stopped, finished or failed */
    int64_t step;
    const char *reason; /* Or NULL. */
    int64_t saved_step; /* Where the same command would go on. */
};

/* With `output` NULL, writes only the copy. */
status state_write(const char *output, struct state state);
/* True if the run's status.json names this state. `step`, unless NULL, receives its step. */
bool state_is(const char *output, const char *name, int64_t *step);
