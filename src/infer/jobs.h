/* jobs.h: the jobs that use a model without training it. `weights` is the value of
 * --weights, or NULL. All are collective over all ranks. */
#pragma once
#include "grid/grid.h"
#include "settings/settings.h"

/* Writes a record for each row of predict.input, in bounded memory: its prediction or, if `scores`,
 * its target's log-probability. Goes on where a stopped job left off. */
status predict_run(struct grid *grid, struct settings *settings, const char *weights, bool scores);
/* Reads predict.input through, and refuses what predict_run would refuse of it. `bytes` becomes
 * the host memory that the rows may take on one of so many ranks. */
status predict_check(struct grid *grid, struct settings *settings, int ranks, int64_t *bytes);
/* Evaluates on data.validation, and appends the eval object to `result`. */
status eval_run(struct buffer *result, struct grid *grid, struct settings *settings,
                const char *weights);
