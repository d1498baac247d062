/* fingerprint.h: hashes of weights, as fp32 values. LoRA's checkpoints rely on these functions. */
#pragma once
#include "param/weight_reader.h"

/* Mixes one whole tensor into `hash`. Not collective. */
status fingerprint_tensor(uint64_t *hash, struct weight_reader *weights, const struct param *param);
/* Of a model, with the adapters of `tuning` unless that is NULL. The same on any grid. Collective
 * over all ranks. */
status fingerprint_model(uint64_t *out, const struct grid *grid, struct weight_reader *weights,
                         const struct architecture *architecture, const struct tuning *tuning);
