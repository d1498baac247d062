/* average.h: the mean of several models' weights. Both functions are collective over all ranks. */
#pragma once
#include "weights/model_source.h"

/* Lists the paths of a run's `count` newest checkpoints. */
status average_list_last(struct string_list *paths, const struct grid *grid, const char *run,
                         int64_t count);
/* Opens the first model with the mean of all their weights, and of no run. Refuses models that
 * differ in shape or tokenizer, or that started from different weights. Close it even if it fails.
 */
status average_open(struct model_source *out, const struct grid *grid,
                    const struct string_list *models);
