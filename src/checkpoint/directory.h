/* directory.h: a run's checkpoint directory. `output` is run.output; paths are new strings. */
#pragma once
#include "checkpoint/checkpoint.h"

struct checkpoint_dir_steps {
    int64_t *items; /* Newest first. Release with free. */
    size_t count;
};

char *checkpoint_dir_path(const char *output, int64_t step);
/* The steps that have a checkpoint, whole or not. Collective. */
status checkpoint_dir_list(const struct grid *grid, struct checkpoint_dir_steps *steps,
                           const char *output);
/* Warns of each save that a killed job left. Only the folder's owner knows that none is live. */
void checkpoint_dir_name_unfinished(const char *output);
/* Finds the newest whole checkpoint, and warns of each that it skips. `path` is NULL when there are
 * none; when there are some and none is whole, it refuses. Changes nothing on disk. Collective. */
status checkpoint_dir_newest(const struct grid *grid, char **path, const char *output);
/* Finds one step's checkpoint. `path` is NULL if that is absent or damaged. Collective. */
status checkpoint_dir_find(const struct grid *grid, char **path, const char *output, int64_t step);
/* The checkpoint that the newest names as best; it refuses if that is lost. With no evaluation, it
 * is the newest, and `is_best` is false. Collective. */
status checkpoint_dir_best(const struct grid *grid, char **path, bool *is_best, const char *output);
/* The same, for a caller that already has the newest checkpoint's `path` and trainer state. */
status checkpoint_dir_prefer_best(const struct grid *grid, char **path, bool *is_best,
                                  const char *output, const struct train_state *newest);

/* ---- Around a save. These are the leader's, and safe on any thread. ---- */

struct retention {
    int64_t keep; /* Negative for all. */
    /* The one just saved; the one saved or resumed from before it; and the last to be verified.
     * The step of one that does not exist is -1. */
    struct train_state newest, previous, verified;
};

/* Makes the folder, and deletes what killed saves left. */
status checkpoint_dir_prepare(const char *output);
/* Deletes all but the `keep` newest, the best, and those that no verified one replaces. Other files
 * of later steps than the previous were skipped as damaged, so they go too. */
status checkpoint_dir_prune(const char *output, const struct retention *retention);
