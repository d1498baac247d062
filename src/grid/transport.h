/* transport.h: what moves a back end's tensors between ranks. Private to the grid.
 * The axis is GRID_DP or GRID_TP and has several ranks; tensors are dense and not empty. */
#pragma once
#include "grid/grid.h"

enum collective { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER };

struct transport {
    /* In place. It begins after the ops so far, and may run beside later ones until `wait`. */
    void (*start)(struct transport *, enum collective, enum grid_axis, tensor x);
    /* Makes later ops wait for every collective started so far. */
    void (*wait)(struct transport *);
    /* The first failure so far. Does not wait. */
    status (*check)(struct transport *);
    void (*close)(struct transport *);
};

/* Collective over all ranks, which all succeed or all fail. */
status transport_open_mpi(struct transport **out, const struct grid *grid);
status transport_open_nccl(struct transport **out, const struct grid *grid,
                           struct backend *backend);
