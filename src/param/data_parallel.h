/* data_parallel.h: all-gathers weights and reduces gradients over the DP axis, in groups of units,
 * while the model works on other units. These only issue ops, and are collective over all
 * ranks. */
#pragma once
#include "param/params.h"

enum unit_use { USE_VALUES = 1, USE_GRADS = 2 };

/* Then every DP rank must make the same passes, even in inference and with no tokens. */
static inline bool dp_is_fully_sharded(const struct params *params) {
    return params->position.sharding == SHARDING_PARAMETERS;
}

/* Brings the values up to date after the masters were written from outside. */
void dp_refresh(struct params *params, struct grid *grid);
/* Follows an update, which has written this rank's copies. The next step's forward pass all-gathers
 * the other ranks' as it goes. */
void dp_note_update(struct params *params);
/* All-gathers them now. It must come between an update and any pass outside training, which not
 * every DP rank need make. */
void dp_complete_update(struct params *params, struct grid *grid);

/* Makes a unit's values readable or its gradients writable, or both, until the next call. `next`,
 * unless NULL, is the unit whose values that call will use, and is prefetched. */
void dp_unshard(struct params *params, struct grid *grid, struct unit *unit, enum unit_use use,
                struct unit *next);
/* Follows the writing of a unit's gradients. `is_last` promises that this step adds no more. */
void dp_reduce_grads(struct params *params, struct grid *grid, struct unit *unit, bool is_last);

/* Marks every gradient as stale, at the start of a step. */
void dp_begin_step(struct params *params, struct grid *grid);
/* The gradient, ready to be added to: zeroed first if it was stale. */
tensor dp_grad(const struct params *params, struct weight *weight);
/* Completes each parameter's `grad`, after the step's last backward pass. */
void dp_end_step(struct params *params, struct grid *grid);
