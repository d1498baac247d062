/* readers.h: weight readers that wrap other readers. Each takes over what it is given. */
#pragma once
#include "param/weight_reader.h"

/* Reads the tensors called `names` from `over`, and the rest from `under`. */
struct weight_reader *weights_overlay(struct weight_reader *under, struct weight_reader *over,
                                      struct string_list names);

/* Reads the parameters that are in a LoRA adapter from `adapter`, and the rest from `base`. Without
 * a tuning none is, so that gives the base. */
struct weight_reader *weights_adapted(struct weight_reader *base, struct weight_reader *adapter);

/* Merges a LoRA adapter, as W + scale B A. `parts` has the base and the adapters. */
struct weight_reader *weights_merged_lora(struct weight_reader *parts, struct tuning tuning);

struct growth {
    int32_t old_rows;
    int32_t trained_rows; /* The first of the old rows, which the old tokenizer had entries for. */
    uint64_t seed;
};

/* Resizes the embedding and the LM head for added tokens. A new row depends only on the old rows,
 * the seed and its index. */
struct weight_reader *weights_resized(struct weight_reader *old, struct growth growth);

/* Overlays `weights`, which stay the caller's to close, with the .npy files of model.arrays. That
 * setting's `place` starts a message. Not collective. */
status arrays_add(struct weight_reader **weights, const struct architecture *architecture,
                  const struct string_list *names, const struct string_list *paths,
                  const char *place);
