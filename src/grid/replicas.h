/* replicas.h: lets the DP replicas work at their own pace, and still learn how the others fare. */
#pragma once
#include "grid/grid.h"

/* While the replicas run free, grid_agree and grid_finish are collective over the TP axis only. A
 * rank that has not failed itself then gets its group's failure without a message. */
void replicas_run_free(struct grid *grid, bool runs_free);

/* Of one replica, or the sums of all. */
struct tally {
    int64_t finished; /* Pieces of work. */
    int64_t busy, halted;
};

/* A sum of tallies that is under way. Zeroed, none is. */
struct tally_round {
    struct tally sum;
    MPI_Request request;
    bool is_open;
};

/* Joins the next round with `mine`, unless this replica is in one. Returns whether that round is
 * over, with its sum in round->sum. Every replica sees the same rounds in the same order, but waits
 * for the others only with `waits`. Collective over the TP axis. */
bool replicas_tally(const struct grid *grid, struct tally_round *round, struct tally mine,
                    bool waits);
