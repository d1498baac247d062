/* peft.h: PEFT's folders of one LoRA adapter, in and out. Nothing here is collective. */
#pragma once
#include "arch/adapter.h"
#include "param/weight_reader.h"
#include "tokenizer/tokenizer.h"

#define PEFT_CONFIG_FILE "adapter_config.json"
#define PEFT_TENSORS_FILE "adapter_model.safetensors"
#define PEFT_PREFIX "base_model.model."

/* ---- peft.c ---- */

/* The name of the file in `folder` that holds the adapter's tensors. */
const char *peft_tensors_name(const char *folder);

/* Opens the folder's tensors. Free the adapter and close the weights whether or not it fails. */
status peft_open(struct weight_reader **out, struct adapter *adapter, const char *folder);
/* Unties the base's tables where the adapter has trained them apart. Returns the rows of the
 * adapter's embedding, which are the base's unless it was resized. */
int32_t peft_fit(struct weight_reader *opened, struct architecture *base);
/* After that, fills in the modules that the adapter has whole. Those that do not learn are left out
 * where they equal the weights of `base`, unless that is NULL. */
status peft_list_whole(struct weight_reader *opened, struct adapter *adapter,
                       const struct architecture *architecture, struct weight_reader *base);
/* Last, refuses unless the folder has exactly the adapter of `params`. */
status peft_check(struct weight_reader *opened, const struct params *params);

/* ---- export.c ---- */

/* Writes the adapter and the tokenizer. `weights` has the base too. Each file takes its place
 * whole, and the configuration last. For one rank. */
status peft_export(const char *folder, struct weight_reader *weights,
                   const struct architecture *architecture, const struct adapter *adapter,
                   const struct tokenizer *tokenizer);
