/* gpu_links.h: sets the variables that choose how NCCL connects the GPUs. */
#pragma once
#include "grid/grid.h"

/* Each is true if it holds on any node of the job. */
struct gpu_links {
    bool shares_cards;     /* A card has several ranks, on all of it or on MIG slices. */
    bool has_hidden_peers; /* A rank cannot see the GPU of another rank of its node. */
};

/* NCCL reads its variables once, so this must come before its first communicator. */
void gpu_links_configure(const struct grid *grid, struct gpu_links links);
