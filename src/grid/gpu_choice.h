/* gpu_choice.h: deals a node's GPUs to its ranks. */
#pragma once
#include "backend/gpus.h"
#include "grid/grid.h"
#include "settings/settings.h"

/* Chooses one of the `count` GPUs that this rank sees, as run.devices and run.share_devices ask.
 * `is_shared` becomes true on every rank if any GPU of the job has several ranks. Collective over
 * all ranks, which all succeed or all fail. */
status gpu_choose(int *index, bool *is_shared, const struct grid *grid,
                  const struct settings *settings, const struct gpu *gpus, int count);
