/* collectives.c: hands a back end's tensors to the transport, and counts and times them. */
#include "grid/state.h"

#include "base/clock.h"
#include "grid/transport.h"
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

static void forget_queued_work(struct grid *grid) {
    if (grid->has_queued_work) watchdog_leave();
    grid->has_queued_work = false;
}

void grid_disconnect(struct grid *grid) {
    if (grid->transport) grid->transport->close(grid->transport);
    forget_queued_work(grid);
    grid->transport = NULL;
    grid->backend = NULL;
}

/* A stalled GPU collective blocks some later call, so the watch stays on until grid_finish. */
static void watch_queued_work(struct grid *grid) {
    if (grid->has_queued_work || grid->backend->request.kind != BACKEND_CUDA) return;
    grid->has_queued_work = true;
    watchdog_enter("a collective between GPUs");
}

static void start(struct grid *grid, enum grid_axis axis, tensor x, enum collective collective) {
    REQUIRE((axis == GRID_DP || axis == GRID_TP) && tensor_is_dense(x));
    REQUIRE(collective == ALL_REDUCE || x.rows % grid->sizes[axis] == 0);
    if (grid->sizes[axis] == 1 || tensor_is_empty(x)) return;
    struct transport *transport = grid->transport;
    /* In a ring, a reduce-scatter or an all-gather sends all but one rank's part, and an all-reduce
     * is both. */
    const double bytes = (collective == ALL_REDUCE ? 2 : 1) * (double)tensor_bytes(x);
    *(axis == GRID_DP ? &grid->sent.data : &grid->sent.model) +=
        bytes * (grid->sizes[axis] - 1) / grid->sizes[axis];
    if (grid->only_counts) return;
    watch_queued_work(grid);
    watchdog_enter(axis == GRID_DP ? "a collective over the data-parallel axis"
                                   : "a collective over the tensor-parallel axis");
    const double started = clock_seconds();
    transport->start(transport, collective, axis, x);
    if (grid->backend->timing) {
        transport->wait(transport);
        backend_finish(grid->backend); /* A failure stays, for grid_finish. */
        grid->seconds += clock_seconds() - started;
    }
    watchdog_leave();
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

void grid_wait_collectives(struct grid *grid) {
    if (grid->transport) grid->transport->wait(grid->transport);
}

/* With nobody to wait for, these two leave collectives along the other axis running. */
void grid_all_reduce(struct grid *grid, enum grid_axis axis, tensor x) {
    if (grid->sizes[axis] == 1) return;
    start(grid, axis, x, ALL_REDUCE);
    grid_wait_collectives(grid);
}

void grid_all_gather(struct grid *grid, enum grid_axis axis, tensor all) {
    if (grid->sizes[axis] == 1) return;
    start(grid, axis, all, ALL_GATHER);
    grid_wait_collectives(grid);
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
    grid_wait_collectives(grid);
    const status finished = wait_for_ops(grid);
    forget_queued_work(grid);
    return grid_agree(grid, finished);
}

double grid_seconds(const struct grid *grid) { return grid->seconds; }

struct sent_bytes grid_sent(const struct grid *grid) {
    return grid->sent;
}
