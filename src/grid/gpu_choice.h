/* gpu_choice.h: deals a node's GPUs to its ranks. */
#pragma once
#include "backend/gpus.h"
#include "grid/grid.h"
#include "settings/settings.h"

/* Chooses one of the `count` GPUs that this rank sees, as run.devices and run.share_devices ask.
 * `users` is how many ranks have chosen that GPU. Collective over all ranks, which all succeed or
 * all fail. */
status gpu_choose(int *index, int *users, const struct grid *grid, const struct settings *settings,
                  const struct gpu *gpus, int count);
