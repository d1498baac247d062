/* gpu_choice.h: assigns a node's GPUs to its ranks. */
#pragma once
#include "backend/gpus.h"
#include "device/gpu_links.h"
#include "settings/settings.h"

struct gpu_choice {
    int index; /* Among the GPUs that this rank sees. */
    int users; /* How many ranks have chosen that GPU. */
    struct gpu_links links;
};

/* Chooses one of the `count` GPUs that this rank sees, as run.devices and run.share_devices ask,
 * and warns of any that are left idle. Collective over all ranks, which all succeed or all fail. */
status gpu_choose(struct gpu_choice *out, const struct grid *grid, const struct run_settings *run,
                  const struct gpu *gpus, int count);
