/* naming.h: tensors as users name them in settings, and as messages list them. */
#pragma once
#include "param/params.h"

/* NULL if the model has no such tensor. */
const struct param *naming_find(const struct params *params, const char *name);
bool naming_matches(const struct string_list *globs, const char *name);
bool naming_matches_any(const struct params *params, const char *glob);
/* Refuses an entry of the setting `key`, made at `place`, that names no tensor. Lists the names. */
status naming_refuse(const char *place, const char *key, const char *entry,
                     const struct params *params);
/* The same for an entry of lora.targets. */
status naming_refuse_target(const char *place, const char *key, const char *target,
                            const struct params *params);
/* Logs a line such as "Frozen: 22 tensors with 1234 values (shared.weight, encoder.*).", unless
 * `names` is empty. */
void naming_log(const char *title, const struct params *params, const struct string_list *names);
/* The one of an adapter's targets that names the head, or NULL. */
const char *naming_target_of_head(const struct string_list *targets, const struct architecture *a);
