/* contrastive.h: what a contrastive objective and a model take from each other. Not collective. */
#pragma once
#include "weights/model_source.h"

/* Makes the model an embedder, which has the prompts and the limit that it will be trained with. */
void contrastive_configure_model(struct model_source *model, const struct settings *settings);
/* Takes over the model's case, and its prompts where the settings give none. With any other
 * objective it does nothing. */
status contrastive_consult_model(struct settings *settings, const struct model_source *model);
