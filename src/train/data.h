/* data.h: a run's data as its settings describe it, for a training job and for `check`. */
#pragma once
#include "data/order.h"
#include "weights/model_source.h"

/* Only a run of no steps may name no training data. Close the mixture and destroy the order whether
 * or not this fails. Collective over all ranks. */
status train_data_open(struct mixture *data, struct order *order, const struct grid *grid,
                       const struct settings *settings, struct tokenizer *tokenizer);
/* characters.c: the same for a run that begins. It first extends model.add_characters by those that
 * the targets need, and opens `model` again with them. Refuses targets that it cannot learn. */
status train_data_begin(struct mixture *data, struct order *order, struct model_source *model,
                        const struct grid *grid, struct settings *settings);
/* For a resume: "auto" in model.add_characters stands for what the run added when it began. */
void train_data_keep_characters(struct settings *settings, const struct settings *stored);
/* Evaluation scores can be compared only while this stays the same. */
uint64_t train_data_scoring_fingerprint(const struct mixture *data,
                                        const struct settings *settings);
