/* warm_start.h: loads only part of model.from, or changes its shape. Not collective. */
#pragma once
#include "weights/model_source.h"

/* Whether model.from gives this tensor its values, rather than the generator or model.arrays. */
bool warm_start_loads(const struct settings *settings, const char *tensor_name);
/* The same of the encoder's embedding, before the model's family is known. */
bool warm_start_loads_embedding(const struct settings *settings);
/* Applies the sizes, the encoder's attention, model.tie_embeddings, load_only and load_skip to a
 * model or a preset. */
status warm_start_reshape(struct model_source *model, const struct settings *settings, int threads);
/* Gives the head and the decoder a copy of the embedding, where `like` has a table for them. */
void warm_start_untie(struct model_source *model, const struct architecture *like);
/* Logs where the model's tensors come from, unless all come from one place. */
void warm_start_log(const struct model_source *model, const struct settings *settings);
