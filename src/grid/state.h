/* state.h: what a grid holds. Private to this folder. */
#pragma once
#include "base/environment.h"
#include "grid/transport.h"

struct grid {
    MPI_Comm comms[GRID_AXIS_COUNT];
    int sizes[GRID_AXIS_COUNT], ranks[GRID_AXIS_COUNT];
    struct host_name leaders_host;
    bool is_background;
    bool runs_free;   /* See replicas.h. */
    bool only_counts; /* Then it has no communicators, and at most a timeline for a transport. */

    /* While it is connected. A lone rank has no transport. */
    struct backend *backend;
    struct transport *transport;
    bool has_queued_work; /* A GPU holds collectives that nobody has waited for. */
    int64_t started[GRID_MESH_AXES], awaited[GRID_MESH_AXES]; /* Marks. */
    struct group group;                                       /* That has not begun. */
    bool is_grouping;
    double seconds;
    struct sent_bytes sent;
};
