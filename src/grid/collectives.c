/* collectives.c: hands a back end's tensors to the transport, and counts and times them. */
#include "grid/state.h"

#include "base/clock.h"
#include "watchdog/watchdog.h"

status grid_connect(struct grid *grid, struct backend *backend) {
    grid->backend = backend;
    if (grid->sizes[GRID_ALL] == 1) return OK;
    watchdog_enter("connecting the ranks");
    const status opened = backend->request.kind == BACKEND_CUDA
                              ? transport_open_nccl(&grid->transport, grid, backend)
                              : transport_open_mpi(&grid->transport, grid);
    watchdog_leave();
    return opened;
}

void grid_connect_timeline(struct grid *grid, struct backend *backend, int node_ranks,
                           double network) {
    grid->backend = backend;
    grid->transport = transport_open_timeline(grid, backend->timeline, node_ranks, network);
}

static void forget_queued_work(struct grid *grid) {
    if (grid->has_queued_work) watchdog_leave();
    grid->has_queued_work = false;
}

void grid_disconnect(struct grid *grid) {
    if (grid->transport) grid->transport->close(grid->transport);
    forget_queued_work(grid);
    for (int axis = 0; axis < GRID_MESH_AXES; axis++) grid->awaited[axis] = grid->started[axis];
    grid->transport = NULL;
    grid->backend = NULL;
}

/* A stalled GPU collective blocks some later call, so the watch stays on until grid_finish. */
static void watch_queued_work(struct grid *grid) {
    if (grid->has_queued_work || grid->backend->request.kind != BACKEND_CUDA) return;
    grid->has_queued_work = true;
    watchdog_enter("a collective between GPUs");
}

static void start_watched(struct grid *grid, const struct group *group) {
    watch_queued_work(grid);
    watchdog_enter(group->axis == GRID_DP ? "a collective over the data-parallel axis"
                                          : "a collective over the tensor-parallel axis");
    const double started = clock_seconds();
    grid->transport->start(grid->transport, group);
    if (grid->backend->timing) {
        grid_wait_mark(grid, group->axis, group->mark);
        backend_finish(grid->backend); /* A failure stays, for grid_finish. */
        grid->seconds += clock_seconds() - started;
    }
    watchdog_leave();
}

static void start_group(struct grid *grid) {
    struct group *group = &grid->group;
    if (group->count == 0) return;
    group->mark = ++grid->started[group->axis];
    if (!grid->only_counts)
        start_watched(grid, group);
    else if (grid->transport)
        grid->transport->start(grid->transport, group);
    group->count = 0;
}

static void start(struct grid *grid, enum grid_axis axis, tensor x, enum collective collective) {
    REQUIRE((axis == GRID_DP || axis == GRID_TP) && tensor_is_dense(x));
    REQUIRE(collective == ALL_REDUCE || x.rows % grid->sizes[axis] == 0);
    if (grid->sizes[axis] == 1 || tensor_is_empty(x)) return;
    /* In a ring, a reduce-scatter or an all-gather sends all but one rank's part, and an all-reduce
     * is both. */
    const double bytes = (collective == ALL_REDUCE ? 2 : 1) * (double)tensor_bytes(x);
    *(axis == GRID_DP ? &grid->sent.data : &grid->sent.model) +=
        bytes * (grid->sizes[axis] - 1) / grid->sizes[axis];
    struct group *group = &grid->group;
    REQUIRE(group->count == 0 || (group->collective == collective && group->axis == axis));
    group->collective = collective;
    group->axis = axis;
    group->tensors[group->count++] = x;
    if (!grid->is_grouping || group->count == MOST_GROUPED) start_group(grid);
}

void grid_begin_group(struct grid *grid) { grid->is_grouping = true; }

void grid_end_group(struct grid *grid) {
    grid->is_grouping = false;
    start_group(grid);
}

void grid_start_all_reduce(struct grid *grid, enum grid_axis axis, tensor x) {
    start(grid, axis, x, ALL_REDUCE);
}

void grid_start_reduce_scatter(struct grid *grid, enum grid_axis axis, tensor all) {
    start(grid, axis, all, REDUCE_SCATTER);
}

void grid_start_all_gather(struct grid *grid, enum grid_axis axis, tensor all) {
    start(grid, axis, all, ALL_GATHER);
}

int64_t grid_mark(const struct grid *grid, enum grid_axis axis) { return grid->started[axis]; }

void grid_wait_mark(struct grid *grid, enum grid_axis axis, int64_t mark) {
    if (mark <= grid->awaited[axis]) return;
    grid->awaited[axis] = mark;
    if (grid->transport) grid->transport->wait(grid->transport, axis, mark);
}

void grid_wait_collectives(struct grid *grid, enum grid_axis axis) {
    REQUIRE(!grid->is_grouping);
    for (enum grid_axis each = GRID_DP; each <= GRID_TP; each++)
        if (axis == each || axis == GRID_ALL) grid_wait_mark(grid, each, grid->started[each]);
}

void grid_all_reduce(struct grid *grid, enum grid_axis axis, tensor x) {
    start(grid, axis, x, ALL_REDUCE);
    grid_wait_collectives(grid, axis);
}

void grid_all_gather(struct grid *grid, enum grid_axis axis, tensor all) {
    start(grid, axis, all, ALL_GATHER);
    grid_wait_collectives(grid, axis);
}

/* A lost peer is reported first: its aborted collective leaves tensors that ops may fail on. */
static status wait_for_ops(struct grid *grid) {
    const status finished = backend_finish(grid->backend);
    const status sent = grid->transport ? grid->transport->check(grid->transport) : OK;
    const status first =
        sent.code == STATUS_PEER_LOST || finished.code == STATUS_OK ? sent : finished;
    if (first.code != STATUS_OK) watchdog_expect_stall(first);
    return first;
}

bool grid_synchronize(struct grid *grid) { return wait_for_ops(grid).code == STATUS_OK; }

status grid_finish(struct grid *grid) {
    grid_wait_collectives(grid, GRID_ALL);
    const status finished = wait_for_ops(grid);
    forget_queued_work(grid);
    return grid_agree(grid, finished);
}

double grid_seconds(const struct grid *grid) { return grid->seconds; }

struct sent_bytes grid_sent(const struct grid *grid) {
    return grid->sent;
}
