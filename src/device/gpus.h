/* gpus.h: how a job's ranks take their GPUs. Private to this folder. */
#pragma once
#include "backend/gpus.h"
#include "grid/grid.h"
#include "settings/settings.h"

/* ---- gpu_links.c: the variables that choose how NCCL connects the GPUs ---- */

/* Each is true if it holds on any node of the job. */
struct gpu_links {
    bool shares_cards;     /* A card has several ranks, on all of it or on MIG slices. */
    bool has_hidden_peers; /* A rank cannot see the GPU of another rank of its node. */
};

/* NCCL reads its variables once, so this must come before its first communicator. */
void gpu_links_configure(const struct grid *grid, struct gpu_links links);

/* ---- gpu_choice.c: assigns a node's GPUs to its ranks ---- */

struct gpu_choice {
    int index; /* Among the GPUs that this rank sees. */
    int users; /* How many ranks have chosen that GPU. */
    struct gpu_links links;
};

/* Chooses one of the `count` GPUs that this rank sees, as run.devices and run.share_devices ask,
 * and warns of any that are left idle. Collective over all ranks, which all succeed or all fail. */
status gpu_choose(struct gpu_choice *out, const struct grid *grid, const struct run_settings *run,
                  const struct gpu *gpus, int count);

/* ---- gpu_waste.c: GPUs that a job leaves idle, or cannot keep fed ---- */

/* How many GPUs Slurm gave the job on this node; 0 outside Slurm. */
int gpu_waste_granted(void);

/* Each is collective over all ranks, and reports the first node that it applies to. */

/* `names` lists those of the idle GPUs that some rank sees, and may be empty. */
void gpu_waste_warn_idle(const struct grid *grid, int idle, int held, const char *names,
                         const char *remedy);
/* `cores` is this GPU rank's share. */
void gpu_waste_warn_starved(const struct grid *grid, int cores);
