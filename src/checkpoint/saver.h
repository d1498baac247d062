/* saver.h: a run's saves, one at a time, each on a thread of its own or in the foreground. */
#pragma once
#include "checkpoint/checkpoint.h"

struct saver;

struct saver_options {
    const char *output; /* run.output */
    int64_t keep;       /* Negative for all. */
    int writers_per_node;
    bool has_room_for_snapshot;
    struct train_state resumed; /* Of a verified checkpoint; its step is -1 for a new run. */
};

struct save_report {
    bool is_dropped, is_verified, was_in_background;
    int64_t bytes;
    double seconds, write_seconds; /* The latter ends before the read-back. */
    status pruning;                /* The leader's. A file that stays costs only space. */
};

/* These two are collective over all ranks. The second accepts NULL, and waits for any save. */
struct saver *saver_create(const struct grid *grid, const struct params *params,
                           struct saver_options options);
void saver_destroy(struct saver *saver);

/* Saves masters and optimizer state, with the leader's header, and then deletes older checkpoints.
 * With `may_overlap`, it returns once they are in a snapshot, if memory and MPI allow. Unless this
 * fails, saver_finish must follow, and the caller uses no HDF5 until then. Collective. */
status saver_start(struct saver *saver, const struct checkpoint_header *header, bool may_overlap);
/* Whether saver_finish would return at once on every rank. Collective over all ranks. */
bool saver_is_done(const struct saver *saver);
/* A newer save is about to start, so a stop, now or later, drops this one unless it is half done.
 */
void saver_supersede(struct saver *saver);
/* Waits for the save, whose result is the same on every rank. */
status saver_finish(struct save_report *out, struct saver *saver);
