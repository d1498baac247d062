/* state.h: status.json, and its copy for the job script in $T5MPI_STATUS_FILE. For one rank. */
#pragma once
#include "base/exit_hook.h"
#include "base/status.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* The saved step that this process wrote last. If it has written none, the field is left out. */
enum { STATE_STEP_AS_BEFORE = -1 };

struct state {
    const char *name; /* running, stopped, finished or failed */
    int64_t step;
    const char *reason; /* Or NULL. */
    int64_t saved_step; /* Where the same command would go on; or STATE_STEP_AS_BEFORE. */
    bool is_stalled;    /* It failed for a lost peer, so the job script may try again. */
};

/* In a sweep, the copy also counts the cells, since each begins its steps anew. 0 ends that. */
void state_set_cell(size_t number);
/* With `output` NULL, writes only the copy. */
status state_write(const char *output, struct state state);
/* Tells only the job script of a failure. It suits watchdog_start. */
void state_copy_failure(void *unused, status cause);
/* The run's status.json, or NULL. A run that claims to be running, but whose job is dead, is given
 * as failed. */
json_t *state_read(const char *output);
/* True if the run's status.json names this state. `step`, unless NULL, receives its step. */
bool state_is(const char *output, const char *name, int64_t *step);
/* Makes status.json say that the run has failed, should this process die while `lease` exists. */
struct exit_hook state_fail_on_death(const char *output, const char *lease);
