/* grid.c: the communicators, and collectives over host memory. */
#include "grid/state.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/stop.h"
#include "watchdog/watchdog.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BACKGROUND_NAP_MICROSECONDS = 1000 };

static void adopt(struct grid *grid, enum grid_axis axis) {
    MPI_Comm_size(grid->comms[axis], &grid->sizes[axis]);
    MPI_Comm_rank(grid->comms[axis], &grid->ranks[axis]);
}

static void split_axes(struct grid *grid, int model) {
    const int rank = grid->ranks[GRID_ALL];
    watchdog_enter("the arranging of the grid");
    MPI_Comm_split(grid->comms[GRID_ALL], rank % model, rank, &grid->comms[GRID_DP]);
    MPI_Comm_split(grid->comms[GRID_ALL], rank / model, rank, &grid->comms[GRID_TP]);
    watchdog_leave();
    adopt(grid, GRID_DP);
    adopt(grid, GRID_TP);
}

struct grid *grid_create(MPI_Comm comm) {
    struct grid *grid = memory_new(1, sizeof *grid);
    watchdog_enter("the making of the grid");
    MPI_Comm_dup(comm, &grid->comms[GRID_ALL]);
    MPI_Comm_set_errhandler(grid->comms[GRID_ALL], MPI_ERRORS_ARE_FATAL);
    adopt(grid, GRID_ALL);
    MPI_Comm_split_type(grid->comms[GRID_ALL], MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
                        &grid->comms[GRID_NODE]);
    watchdog_leave();
    adopt(grid, GRID_NODE);
    split_axes(grid, 1);
    grid->leaders_host = host_name();
    grid_broadcast(grid, &grid->leaders_host, sizeof grid->leaders_host);
    return grid;
}

struct grid *grid_create_counting(struct backend *backend, int dp_size, int tp_size) {
    struct grid *grid = memory_new(1, sizeof *grid);
    *grid = (struct grid){
        .sizes = {[GRID_ALL] = dp_size * tp_size, [GRID_DP] = dp_size, [GRID_TP] = tp_size},
        .backend = backend,
        .only_counts = true};
    return grid;
}

struct grid *grid_create_background(const struct grid *grid) {
    struct grid *copy = memory_new(1, sizeof *copy);
    *copy = (struct grid){.leaders_host = grid->leaders_host, .is_background = true};
    memcpy(copy->sizes, grid->sizes, sizeof copy->sizes);
    memcpy(copy->ranks, grid->ranks, sizeof copy->ranks);
    for (int axis = 0; axis < GRID_AXIS_COUNT; axis++) copy->comms[axis] = MPI_COMM_NULL;
    watchdog_enter("the making of the grid");
    MPI_Comm_dup(grid->comms[GRID_ALL], &copy->comms[GRID_ALL]);
    watchdog_leave();
    return copy;
}

void grid_destroy(struct grid *grid) {
    if (!grid) return;
    for (int axis = 0; axis < GRID_AXIS_COUNT && !grid->only_counts; axis++)
        if (grid->comms[axis] != MPI_COMM_NULL) MPI_Comm_free(&grid->comms[axis]);
    free(grid);
}

void grid_arrange(struct grid *grid, int model) {
    REQUIRE(model >= 1 && grid->sizes[GRID_ALL] % model == 0 && !grid->transport);
    if (model == grid->sizes[GRID_TP]) return;
    MPI_Comm_free(&grid->comms[GRID_DP]);
    MPI_Comm_free(&grid->comms[GRID_TP]);
    split_axes(grid, model);
}

int grid_size(const struct grid *grid, enum grid_axis axis) { return grid->sizes[axis]; }

int grid_rank(const struct grid *grid, enum grid_axis axis) { return grid->ranks[axis]; }

bool grid_is_leader(const struct grid *grid) { return grid->ranks[GRID_ALL] == 0; }

const char *grid_leaders_host(const struct grid *grid) { return grid->leaders_host.text; }

MPI_Comm grid_comm(const struct grid *grid, enum grid_axis axis) { return grid->comms[axis]; }

static int common_divisor(int a, int b) { return b ? common_divisor(b, a % b) : a; }

int grid_node_ranks(const struct grid *grid) {
    const int ranks = grid->sizes[GRID_ALL], rank = grid->ranks[GRID_ALL];
    AUTO_FREE int *nodes = memory_new((size_t)ranks, sizeof *nodes); /* As their first ranks. */
    nodes[rank] = rank;
    grid_host_all_reduce(grid, GRID_NODE, &nodes[rank], 1, MPI_INT, MPI_MIN);
    grid_host_all_reduce(grid, GRID_ALL, nodes, ranks, MPI_INT, MPI_MAX);
    int size = ranks;
    for (int i = 1; i < ranks; i++)
        if (nodes[i] != nodes[i - 1]) size = common_divisor(size, i);
    return size;
}

void grid_await(const struct grid *grid, MPI_Request *requests, int count, MPI_Status *statuses,
                int longest_nap) {
    REQUIRE(grid->is_background);
    if (count == 0) return;
    watchdog_note_save_waits(true);
    int done = 0;
    for (long nap_us = 10; MPI_Testall(count, requests, &done, statuses), !done;) {
        nanosleep(&(struct timespec){.tv_nsec = 1000 * nap_us}, NULL);
        nap_us = min_of(nap_us + nap_us / 2, longest_nap);
    }
    watchdog_note_save_waits(false);
}

static void broadcast_from(const struct grid *grid, int root, void *bytes, size_t size) {
    REQUIRE(size <= INT_MAX);
    if (grid->sizes[GRID_ALL] == 1) return;
    if (grid->is_background) {
        MPI_Request request;
        MPI_Ibcast(bytes, (int)size, MPI_BYTE, root, grid->comms[GRID_ALL], &request);
        grid_await(grid, &request, 1, MPI_STATUSES_IGNORE, BACKGROUND_NAP_MICROSECONDS);
        return;
    }
    watchdog_enter("a broadcast");
    MPI_Bcast(bytes, (int)size, MPI_BYTE, root, grid->comms[GRID_ALL]);
    watchdog_leave();
}

/* The minimum over all ranks is the lowest failing rank, and 0 if any rank has not failed. */
struct vote {
    int failed_rank, all_failed;
};

static struct vote vote_of(const struct grid *grid, const status *mine) {
    const bool has_failed = mine->code != STATUS_OK;
    return (struct vote){has_failed ? grid->ranks[GRID_ALL] : INT_MAX, has_failed};
}

/* The place goes at the end of the first line, which says what is wrong. */
static status with_place(const struct grid *grid, status mine) {
    char rank[32];
    snprintf(rank, sizeof rank, "rank %d", grid->ranks[GRID_ALL]);
    if (strstr(mine.message, rank) && strstr(mine.message, host_name().text)) return mine;
    const int length = (int)strcspn(mine.message, "\n");
    return fail(mine.code, "%.*s (Seen by %s on %s.)%s", length, mine.message, rank,
                host_name().text, mine.message + length);
}

static status outcome_of(const struct grid *grid, struct vote vote, status mine) {
    if (!grid->is_background) watchdog_note_meeting();
    if (vote.failed_rank == INT_MAX) return mine;
    if (!grid->is_background) watchdog_expect_stall(OK); /* Every rank has come, and will hear. */
    const bool is_one_node = grid->sizes[GRID_NODE] == grid->sizes[GRID_ALL];
    if (!vote.all_failed && mine.code != STATUS_STOPPED && !(is_one_node && vote.failed_rank == 0))
        mine = with_place(grid, mine);
    broadcast_from(grid, vote.failed_rank, &mine, sizeof mine);
    return mine;
}

static status agree_in_replica(const struct grid *grid, status mine) {
    int code = (int)mine.code;
    grid_host_all_reduce(grid, GRID_TP, &code, 1, MPI_INT, MPI_MAX);
    return mine.code == STATUS_OK ? (status){.code = (enum status_code)code} : mine;
}

status grid_agree(const struct grid *grid, status mine) {
    if (grid->runs_free) return agree_in_replica(grid, mine);
    struct vote vote = vote_of(grid, &mine);
    grid_host_all_reduce(grid, GRID_ALL, &vote, 2, MPI_INT, MPI_MIN);
    return outcome_of(grid, vote, mine);
}

status grid_agree_patiently(const struct grid *grid, status mine) {
    struct vote vote = vote_of(grid, &mine);
    MPI_Request request;
    watchdog_enter_patiently("a wait for the other ranks' work");
    MPI_Iallreduce(MPI_IN_PLACE, &vote, 2, MPI_INT, MPI_MIN, grid->comms[GRID_ALL], &request);
    int done = 0;
    for (long nap_ns = 10000; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;) {
        stop_check(); /* What the leader sees here, the heartbeats tell those who still work. */
        nanosleep(&(struct timespec){.tv_nsec = nap_ns}, NULL);
        nap_ns = min_of(nap_ns + nap_ns / 8, 5000000);
    }
    watchdog_leave();
    return outcome_of(grid, vote, mine);
}

void grid_broadcast(const struct grid *grid, void *bytes, size_t size) {
    broadcast_from(grid, 0, bytes, size);
}

void grid_broadcast_string(const struct grid *grid, char **text) {
    size_t size = grid_is_leader(grid) && *text ? strlen(*text) + 1 : 0;
    grid_broadcast(grid, &size, sizeof size);
    if (!grid_is_leader(grid)) {
        free(*text);
        *text = size ? memory_new(size, 1) : NULL;
    }
    if (size) grid_broadcast(grid, *text, size);
}

void grid_host_all_reduce(const struct grid *grid, enum grid_axis axis, void *values, int count,
                          MPI_Datatype type, MPI_Op operation) {
    if (grid->sizes[axis] == 1) return;
    if (grid->is_background) {
        MPI_Request request;
        MPI_Iallreduce(MPI_IN_PLACE, values, count, type, operation, grid->comms[axis], &request);
        grid_await(grid, &request, 1, MPI_STATUSES_IGNORE, BACKGROUND_NAP_MICROSECONDS);
        return;
    }
    watchdog_enter("an agreement");
    MPI_Allreduce(MPI_IN_PLACE, values, count, type, operation, grid->comms[axis]);
    watchdog_leave();
}

void grid_host_gather(const struct grid *grid, enum grid_axis axis, struct buffer *all,
                      const void *mine, size_t size) {
    REQUIRE(size <= INT_MAX);
    const int ranks = grid->sizes[axis], own_size = (int)size;
    AUTO_FREE int *sizes = memory_new((size_t)ranks, sizeof *sizes);
    AUTO_FREE int *offsets = memory_new((size_t)ranks, sizeof *offsets);
    watchdog_enter("a gather");
    MPI_Gather(&own_size, 1, MPI_INT, sizes, 1, MPI_INT, 0, grid->comms[axis]);
    size_t total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        offsets[rank] = (int)total;
        total += (size_t)sizes[rank];
        REQUIRE(total <= INT_MAX);
    }
    AUTO_FREE char *received = memory_new(total, 1);
    MPI_Gatherv(mine, own_size, MPI_BYTE, received, sizes, offsets, MPI_BYTE, 0, grid->comms[axis]);
    watchdog_leave();
    if (grid->ranks[axis] == 0) buffer_append(all, received, total);
}
