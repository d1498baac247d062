/* hub.h: models by name, through the standard Hugging Face cache. */
#pragma once
#include "base/status.h"

#include <stdbool.h>

enum hub_need { HUB_TOKENIZER, HUB_MODEL /* Configuration and weights, and the tokenizer too. */ };

/* True if `text` has the form of a hub name, such as "google-t5/t5-small" or "t5-small". */
bool hub_is_name(const char *text);
/* Returns, as a new string, the cache folder that holds what is needed of `name`; its last part is
 * the commit. A complete cached copy is used with no request unless `refresh`, which still falls
 * back to it when the hub cannot be reached. `commit` is NULL for the main branch. Heeds a stop.
 * Call it on one rank. */
status hub_fetch(char **folder, const char *name, const char *commit, enum hub_need need,
                 bool refresh);
