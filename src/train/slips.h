/* slips.h: slips in a new run's settings that only its model or its data shows. */
#pragma once
#include "data/order.h"
#include "weights/model_source.h"

/* Refuses to repeat a warm start on the model that it has led to, which would undo the training.
 * Collective over all ranks. */
status slips_refuse_repeated_start(const struct grid *grid, const struct settings *settings,
                                   const struct model_source *model);
void slips_warn_of_plan(const struct settings *settings, struct order *order,
                        const struct mixture *data, int64_t total_steps);
