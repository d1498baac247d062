/* transport.h: what moves a back end's tensors between ranks. Private to the grid.
 * The axis is GRID_DP or GRID_TP and has several ranks; tensors are dense and not empty. */
#pragma once
#include "grid/grid.h"

enum collective { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER };

/* NCCL runs a few collectives of a group side by side, and gains nothing from more. */
enum { MOST_GROUPED = 64 };

/* Collectives of one kind that begin together. Each is in place. */
struct group {
    enum collective collective;
    enum grid_axis axis;
    int64_t mark; /* One more than that of the axis's last group. */
    int count;
    tensor tensors[MOST_GROUPED];
};

/* A transport remembers when each of an axis's last so many groups ends. To wait for an older one
 * is to wait for the one that has taken its place. */
enum { REMEMBERED_MARKS = 64 };

struct transport {
    /* It begins after the ops so far and the axis's earlier groups, and may run beside later ops.
     */
    void (*start)(struct transport *, const struct group *);
    /* Makes later ops wait for the axis's groups up to `mark`. */
    void (*wait)(struct transport *, enum grid_axis, int64_t mark);
    /* The first failure so far. Does not wait. */
    status (*check)(struct transport *);
    void (*close)(struct transport *);
};

/* Collective over all ranks, which all succeed or all fail. */
status transport_open_mpi(struct transport **out, const struct grid *grid);
status transport_open_nccl(struct transport **out, const struct grid *grid,
                           struct backend *backend);
/* For a dry run. Not collective. */
struct transport *transport_open_timeline(const struct grid *grid, struct timeline *timeline,
                                          int node_ranks, double network);
