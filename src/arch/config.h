/* config.h: an architecture as Hugging Face's config.json, which checkpoints hold too. */
#pragma once
#include "arch/architecture.h"

/* Checks every value that it uses; `label` names the file in messages. `tied` comes out as the file
 * says: a caller that has the tensors corrects it. */
status config_parse(struct architecture *out, const char *text, size_t size, const char *label);
/* Whether config_parse or config_write has a use for this key. */
bool config_has_key(const char *key);
/* Appends a config.json from which config_parse gives back exactly this architecture. */
void config_write(struct buffer *text, const struct architecture *architecture);
