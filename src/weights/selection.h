/* selection.h: the weights that eval, predict and score work with. */
#pragma once
#include "weights/model_source.h"

struct selection {
    struct model_source model;
    int64_t
        step; /* To evaluate. 0 for the model that the run starts from, or one from elsewhere. */
    const char
        *which; /* The run's "best", "last", "chosen" or "initial"; or "named" by model.from. */
    char doubt[1024]; /* Why these may not be the weights that were meant; or empty. */
};

/* `asked` is the value of --weights, or NULL for the default: the run's best weights, or model.from
 * when there are none or the command line names it. Says which it took, and drops the settings of a
 * warm start that do not apply. Close the model whether or not this fails. Collective over all
 * ranks. */
status selection_open(struct selection *out, const struct grid *grid, struct settings *settings,
                      const char *asked, enum settings_use use);
/* Warns of any doubt. Call it last, where it cannot be missed. */
void selection_warn(const struct selection *selection);
/* A hash of the weights and the tokenizer, the same on any grid. Collective over all ranks. */
status selection_fingerprint(uint64_t *out, const struct selection *selection,
                             const struct grid *grid);
