/* grid.h: where a rank sits on the grid, and how it talks to the others. Consecutive ranks form a
 * tensor-parallel (TP) group, which so stays inside a node; the groups are data-parallel (DP). */
#pragma once
#include "backend/backend.h"
#include "base/strings.h"

#include <mpi.h>

struct grid;
enum grid_axis { GRID_DP, GRID_TP, GRID_ALL, GRID_NODE, GRID_AXIS_COUNT };
enum { GRID_MESH_AXES = 2 }; /* The first two, along which tensors travel. */

/* What one rank sends along each axis, counted as if every collective went round a ring. */
struct sent_bytes {
    double data, model;
};

/* Starts with every rank on the DP axis. Collective over `comm`. */
struct grid *grid_create(MPI_Comm comm);
/* For dry runs: the first rank of a grid that does not exist. It only counts its tensors'
 * collectives. */
struct grid *grid_create_counting(struct backend *backend, int dp_size, int tp_size);
/* The same ranks, for host collectives over GRID_ALL that may run on another thread. They sleep
 * while they wait, and are watched as part of a save. Collective over all ranks. */
struct grid *grid_create_background(const struct grid *grid);
/* Accepts NULL. Collective over all ranks. */
void grid_destroy(struct grid *grid);
/* Puts `model` ranks, a divisor of their number, in each TP group. Collective over all ranks. */
void grid_arrange(struct grid *grid, int model);
int grid_size(const struct grid *grid, enum grid_axis axis);
int grid_rank(const struct grid *grid, enum grid_axis axis);
/* True on the one rank that writes small files and is heard in the log. */
bool grid_is_leader(const struct grid *grid);
const char *grid_leaders_host(const struct grid *grid);
MPI_Comm grid_comm(const struct grid *grid, enum grid_axis axis);

/* ---- Host memory. Each is collective over all ranks, or over its axis. ---- */

/* The largest TP group that no border between nodes would cut. */
int grid_node_ranks(const struct grid *grid);
/* Returns the lowest failing rank's status everywhere, or OK. Where the failure may be that node's
 * alone, the message gains the rank and its host. */
status grid_agree(const struct grid *grid, status mine);
/* The same, for a wait of any length, such as a download. It sleeps, and counts as a stall only
 * when a rank stops answering or stays blocked. */
status grid_agree_patiently(const struct grid *grid, status mine);
/* Only the leader makes the call, and every rank gets its status. */
#define ON_LEADER(grid, call) grid_agree(grid, grid_is_leader(grid) ? (call) : OK)
/* Copy the leader's bytes, or its string (which may be NULL), to every rank. */
void grid_broadcast(const struct grid *grid, void *bytes, size_t size);
void grid_broadcast_string(const struct grid *grid, char **text);
void grid_host_all_reduce(const struct grid *grid, enum grid_axis axis, void *values, int count,
                          MPI_Datatype type, MPI_Op operation);
/* Waits for a background grid's requests, in ever longer naps up to that many microseconds. */
void grid_await(const struct grid *grid, MPI_Request *requests, int count, MPI_Status *statuses,
                int longest_nap);
/* Appends every rank's bytes to `all`, in rank order, on the axis's first rank only. */
void grid_host_gather(const struct grid *grid, enum grid_axis axis, struct buffer *all,
                      const void *mine, size_t size);

/* ---- The back end's memory, in the order of its ops. Collective over GRID_DP or GRID_TP.
 * Tensors are dense. Every rank of the axis ends with the same bits. ---- */

/* Chooses the transport for `backend`, after grid_arrange. Collective over all ranks. */
status grid_connect(struct grid *grid, struct backend *backend);
/* Makes a counting grid's collectives advance its back end's timeline, until grid_disconnect.
 * `network` is the bytes that can leave a node in a second. */
void grid_connect_timeline(struct grid *grid, struct backend *backend, int node_ranks,
                           double network);
/* Closes the transport, if any. Call it before destroying the back end. Collective. */
void grid_disconnect(struct grid *grid);
/* Replaces `x` with its sum along `axis`. */
void grid_all_reduce(struct grid *grid, enum grid_axis axis, tensor x);
/* The same, but ops that leave `x` alone may overlap with it until it is waited for. So may the
 * other axis's collectives: only those of one axis keep their order. */
void grid_start_all_reduce(struct grid *grid, enum grid_axis axis, tensor x);
/* Makes later ops wait for all that were started along `axis`, or along both for GRID_ALL. */
void grid_wait_collectives(struct grid *grid, enum grid_axis axis);
/* `all` holds an equal run of rows per rank; each brings its own and receives the others'. */
void grid_all_gather(struct grid *grid, enum grid_axis axis, tensor all);
void grid_start_all_gather(struct grid *grid, enum grid_axis axis, tensor all);
/* Each rank gets the sums of its own run of rows, and the other runs become undefined. */
void grid_start_reduce_scatter(struct grid *grid, enum grid_axis axis, tensor all);
/* Collectives that are started between these two calls travel together, and begin only at the
 * second. They must be of one kind and one axis. */
void grid_begin_group(struct grid *grid);
void grid_end_group(struct grid *grid);
/* Numbers the collectives or groups that have begun along `axis`, from 1, and returns the last. */
int64_t grid_mark(const struct grid *grid, enum grid_axis axis);
/* Makes later ops wait for those up to `mark`, and leaves the later ones running. */
void grid_wait_mark(struct grid *grid, enum grid_axis axis, int64_t mark);
/* Waits for this rank's ops so far, so that the host can read a download. Returns false after a
 * failure, which stays for grid_finish. Not collective. */
bool grid_synchronize(struct grid *grid);
/* Waits for ops and collectives, and agrees on their first failure. Collective over all ranks. */
status grid_finish(struct grid *grid);
/* Seconds spent in these collectives while the back end was timing. */
double grid_seconds(const struct grid *grid);
/* What this rank has sent in them so far. */
struct sent_bytes grid_sent(const struct grid *grid);
