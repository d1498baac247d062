/* selection.h: the weights that eval, predict and score work with. */
#pragma once
#include "weights/model_source.h"

struct selection {
    struct model_source model;
    int64_t step;      /* 0 for the model that the run starts from. */
    const char *which; /* "best", "last" or "initial" */
};

/* `asked` is the value of --weights, or NULL for the default: the run's best checkpoint, or the
 * initial model when there is none or the command line names one. Says which it took. Close the
 * model whether or not this fails. Collective over all ranks. */
status selection_open(struct selection *out, const struct grid *grid,
                      const struct settings *settings, const char *asked);
/* A hash of the weights and the tokenizer, the same on any grid. Collective over all ranks. */
status selection_fingerprint(uint64_t *out, const struct selection *selection,
                             const struct grid *grid);
