/* gpu_waste.h: warns of GPUs that a job holds and leaves idle, or cannot keep fed. */
#pragma once
#include "grid/grid.h"

/* How many GPUs Slurm gave the job on this node; 0 outside Slurm. */
int gpu_waste_granted(void);

/* Each is collective over all ranks, and reports the first node that it applies to. */

/* `names` lists those of the idle GPUs that some rank sees, and may be empty. */
void gpu_waste_warn_idle(const struct grid *grid, int idle, int held, const char *names,
                         const char *remedy);
/* `cores` is this GPU rank's share. */
void gpu_waste_warn_starved(const struct grid *grid, int cores);
