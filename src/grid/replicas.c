#include "grid/replicas.h"

#include "grid/state.h"
#include "watchdog/watchdog.h"

enum { TALLY_COUNTS = sizeof(struct tally) / sizeof(int64_t) };

void replicas_run_free(struct grid *grid, bool runs_free) { grid->runs_free = runs_free; }

static bool sum_over_replicas(const struct grid *grid, struct tally_round *round, struct tally mine,
                              bool waits) {
    if (!round->is_open) round->sum = mine;
    if (grid->sizes[GRID_DP] == 1) return true;
    if (!round->is_open)
        MPI_Iallreduce(MPI_IN_PLACE, &round->sum, TALLY_COUNTS, MPI_INT64_T, MPI_SUM,
                       grid->comms[GRID_DP], &round->request);
    int is_over = waits;
    if (waits) {
        watchdog_enter("an agreement");
        MPI_Wait(&round->request, MPI_STATUS_IGNORE);
        watchdog_leave();
    } else {
        MPI_Test(&round->request, &is_over, MPI_STATUS_IGNORE);
    }
    round->is_open = !is_over;
    return is_over;
}

/* One rank speaks for its TP group, whose ranks must all see a round end at the same pass. */
bool replicas_tally(const struct grid *grid, struct tally_round *round, struct tally mine,
                    bool waits) {
    struct {
        struct tally sum;
        int64_t is_over;
    } news = {0};
    news.is_over = grid->ranks[GRID_TP] == 0 && sum_over_replicas(grid, round, mine, waits);
    if (news.is_over) news.sum = round->sum;
    grid_host_all_reduce(grid, GRID_TP, &news, TALLY_COUNTS + 1, MPI_INT64_T, MPI_SUM);
    if (news.is_over) round->sum = news.sum;
    return news.is_over;
}
