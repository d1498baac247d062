/* data.h: a run's data as its settings describe it, for a training job and for `check`. */
#pragma once
#include "data/order.h"

/* Only a run of no steps may name no training data. Close the mixture and destroy the order whether
 * or not this fails. Collective over all ranks. */
status train_data_open(struct mixture *data, struct order *order, const struct grid *grid,
                       const struct settings *settings, const struct tokenizer *tokenizer);
/* Evaluation scores can be compared only while this stays the same. */
uint64_t train_data_scoring_fingerprint(const struct mixture *data,
                                        const struct settings *settings);
