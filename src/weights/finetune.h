/* finetune.h: a model's LoRA adapter and its frozen tensors. Nothing here is collective. */
#pragma once
#include "weights/model_source.h"

/* Adds the adapter that [lora] asks for, if any: a randomly initialized one, or lora.from. */
status finetune_add_adapter(struct model_source *model, const struct settings *settings);
/* Lays `adapters`, which has the tensors of source->adapter, over its weights. Takes it over. */
void finetune_attach(struct model_source *model, struct weight_reader *adapters);
/* The same for what peft_open gave, which must fit the model. It may untie the model's tables, and
 * resize them if the caller `will_merge` it. */
status finetune_attach_peft(struct model_source *model, struct weight_reader *opened,
                            bool will_merge);
/* Folds any adapter into the weights. */
void finetune_merge(struct model_source *model);

/* Applies model.freeze and lora.dropout, after any adapter. */
status finetune_apply(struct model_source *model, const struct settings *settings);
/* Says what learns, unless all does. */
void finetune_log(const struct model_source *model);
