/* binding.h: gives each rank its device and its share of the cores. */
#pragma once
#include "grid/grid.h"
#include "settings/settings.h"

/* Makes this rank's back end as [run] asks, logs every rank's host and device, and connects the
 * grid to it. "auto" takes GPUs when every rank has one, and says so when it takes the CPU because
 * none has. Records what each "auto" became. Collective over all ranks. */
status binding_open(struct backend **out, struct grid *grid, struct settings *settings);
/* Undoes it; accepts NULL. Collective over all ranks. */
void binding_close(struct backend *backend, struct grid *grid);
