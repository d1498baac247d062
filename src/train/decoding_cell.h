/* decoding_cell.h: a cell of a sweep that differs from a trained run only in [decode]. Its folder
 * is like a run's, but its model/ is a link to that run's. Both are collective over all ranks. */
#pragma once
#include "grid/grid.h"
#include "settings/sweep.h"

/* Makes the folder, so that the commands that use a run's weights work in it. */
status decoding_cell_open(const struct grid *grid, const struct sweep_cell *cell);
/* Does what the end of a training does: scores the validation and the test rows, unless it has with
 * these weights and settings. */
status decoding_cell_score(struct grid *grid, const struct sweep_cell *cell);
