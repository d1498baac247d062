/* binding.h: gives each rank its device, and its share of the cores and the memory. */
#pragma once
#include "backend/cards.h"
#include "grid/grid.h"
#include "settings/settings.h"

/* The kernel kills a job that fills its memory. The rest is for the libraries and the data. */
enum { HOST_MEMORY_PERCENT = 90 };
/* An allowance for the host's side of CUDA, cuBLAS and NCCL, in each rank. */
enum { GPU_LIBRARIES_HOST_MIB = 6 << 10 };

/* What a job runs on. */
struct machine {
    int ranks, node_ranks;
    /* Of the rank with the least: grid.memory, or its share of its GPU or node. */
    int64_t memory;
    int64_t host_memory;     /* The least share of a node's, whatever the device. */
    bool shares_cards;       /* Some card has several ranks. */
    const struct card *card; /* What its GPUs are priced as, or NULL on the CPU. */

    /* Of this rank's own GPU. */
    int gpu_users;
    bool gpu_uses_host_memory;
};

/* Each is collective over all ranks. `memory` is grid.memory, or SETTING_UNSET. */

/* Makes this rank's back end as [run] asks. "auto" takes GPUs when every rank has one, and the
 * CPU, saying so, when none has and Slurm granted none. Records what each "auto" became. */
status binding_open(struct backend **out, struct machine *machine, const struct grid *grid,
                    const struct run_settings *run, int64_t memory);
/* Once the grid is arranged, logs every rank's host and device, and connects the grid to them. */
status binding_connect(struct backend *backend, struct grid *grid);
/* Undoes both; accepts NULL. */
void binding_close(struct backend *backend, struct grid *grid);

/* Makes a back end that only counts, and completes `machine`, for a job of machine->ranks on nodes
 * like this one. machine->node_ranks may be 0. A machine->card stands in for this node's GPUs and
 * for run.device. It needs no GPU, and may fail on some ranks only. */
status binding_imagine(struct backend **out, struct machine *machine, const struct grid *grid,
                       const struct run_settings *run, int64_t memory);
