/* cores.h: how many threads a rank should run. */
#pragma once
#include "grid/grid.h"

/* This rank's share of the cores that the job may use on its node. First undoes the binding to a
 * single core or socket that mpirun applies when nobody asked for one. Collective over the node. */
int cores_claim(const struct grid *grid);
