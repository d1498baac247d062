/* decoding.h: [decode] and a model's generation_config.json, in both directions. Not collective. */
#pragma once
#include "weights/model_source.h"

/* Under decode.from_model, gives each [decode] key that is not set the model's value, and refuses
 * what has no such key. Otherwise logs the model's keys that do not act. */
status decoding_consult_model(struct settings *settings, const struct model_source *model);
/* Makes the model's generation_config.json that of a run, so that transformers' generate gives the
 * run's outputs. */
void decoding_store_in_model(struct model_source *model, const struct settings *settings);
/* Gives a model that has no limit on its outputs' length t5mpi's. transformers' is 20 tokens. */
void decoding_store_default_length(struct model_source *model);
