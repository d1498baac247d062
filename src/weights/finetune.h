/* finetune.h: a source's adapter, and what learns in it. Nothing here is collective. */
#pragma once
#include "weights/model_source.h"

/* Puts on the source the adapter that [lora] asks for, if any: a fresh one, or lora.from. */
status finetune_add_adapter(struct model_source *source, const struct settings *settings);
/* Lays `adapters`, which has the tensors of source->adapter, over its weights. Takes it over. */
void finetune_attach(struct model_source *source, struct weight_reader *adapters);
/* The same for what peft_open gave, which must fit the source. */
status finetune_attach_peft(struct model_source *source, struct weight_reader *opened);
/* Folds any adapter into the weights. */
void finetune_merge(struct model_source *source);

/* Applies model.freeze and lora.dropout, after any adapter. */
status finetune_apply(struct model_source *source, const struct settings *settings);
/* Says what learns, unless all does. */
void finetune_log(const struct model_source *source);
