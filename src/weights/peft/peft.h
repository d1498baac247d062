/* peft.h: PEFT's folders of one LoRA adapter, in and out. Nothing here is collective. */
#pragma once
#include "arch/adapter.h"
#include "param/weight_reader.h"
#include "tokenizer/tokenizer.h"

#define PEFT_CONFIG_FILE "adapter_config.json"

/* The name of the file in `folder` that holds the adapter's tensors. */
const char *peft_tensors_name(const char *folder);

/* Opens the folder's tensors. Free the adapter and close the weights whether or not it fails. */
status peft_open(struct weight_reader **out, struct adapter *adapter, const char *folder);
/* Refuses unless peft_open gave exactly the adapters of `params`, on the weights of `model`. */
status peft_check(struct weight_reader *opened, const struct params *params,
                  struct weight_reader *model);

/* Writes the adapter and the tokenizer. Each file takes its place whole, and the configuration
 * last. For one rank. */
status peft_export(const char *folder, struct weight_reader *weights,
                   const struct architecture *architecture, const struct adapter *adapter,
                   const struct tokenizer *tokenizer);
