/* finetune.h: a source's adapter, and what learns in it. Nothing here is collective. */
#pragma once
#include "weights/model_source.h"

/* Puts on the source the adapter that [lora] asks for, if any: a fresh one, or lora.from. */
status tuned_add_adapter(struct source *source, const struct settings *settings);
/* Lays `adapters`, which has the tensors of source->adapter, over its weights. Takes it over. */
void tuned_attach(struct source *source, struct weight_reader *adapters);
/* The same for what peft_open gave, which must fit the source. */
status tuned_attach_peft(struct source *source, struct weight_reader *opened);
/* Folds any adapter into the weights. */
void tuned_merge(struct source *source);

/* Applies model.freeze and lora.dropout, after any adapter. */
status tuned_apply(struct source *source, const struct settings *settings);
/* Says what learns, unless all does. */
void tuned_log(const struct source *source);
