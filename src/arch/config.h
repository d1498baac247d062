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

/* ---- config_t5.c: T5's keys, also for a family that adds some of its own ---- */

status config_read_t5(struct architecture *out, const struct json_t *root);
void config_write_t5(struct json_t *root, const struct architecture *architecture);
bool config_t5_has_key(const char *key);
