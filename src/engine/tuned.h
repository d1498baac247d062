/* tuned.h: gives a run's back end the algorithms that `t5mpi tune` has recorded in its folder. */
#pragma once
#include "grid/grid.h"

/* Each rank takes those for its own card and library. Collective over all ranks. */
status tuned_load(struct backend *backend, const struct grid *grid, const char *output);
