/* relations.h: the rules that tie one setting to another. */
#pragma once
#include "settings/settings.h"

/* Called when `key` has been set: drops what earlier layers said that it replaces. */
status relations_displace(struct settings *settings, const char *key);
/* Fills in the defaults that follow from other settings, or from the input's name (or NULL). */
void relations_derive(struct settings *settings, const char *input);
/* Refuses settings that are each allowed, but not together. */
status relations_check(const struct settings *settings);
