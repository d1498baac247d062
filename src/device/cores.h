/* cores.h: how many threads a rank should run. */
#pragma once
#include "grid/grid.h"

/* This rank's share of the cores that the job may use on its node. Warns once if mpirun's binding
 * leaves some of those cores idle. Collective over the node. */
int cores_per_rank(const struct grid *grid);
