/* embed.h: writes the encoder's vectors for the rows of predict.input. */
#pragma once
#include "engine/plan.h"

/* Whether predict.input is meant for embed, as far as the settings tell. */
bool embed_is_meant(const struct settings *settings);

/* These are collective over all ranks. `weights` is the value of --weights, or NULL. */
status embed_run(struct grid *grid, struct settings *settings, const char *weights);
/* Refuses what embed_run would refuse of the settings and of the input's rows as text. */
status embed_check_input(struct grid *grid, struct settings *settings);
/* Also makes an encoder of `model`, tokenizes, and states the output's size. Sets the problem's
 * requirements, and `bytes` to the host memory that the rows may take on a rank. */
status embed_check(struct problem *problem, struct grid *grid, struct model_source *model,
                   int64_t *bytes);
