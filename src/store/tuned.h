/* tuned.h: what learns in a source, as model.freeze and [lora] say. Nothing here is collective. */
#pragma once
#include "store/source.h"

/* Puts fresh adapters on the source, if the settings ask for LoRA. */
status tuned_add_adapter(struct source *source, const struct settings *settings);
/* Applies model.freeze, after any adapter. */
status tuned_freeze(struct source *source, const struct settings *settings);
