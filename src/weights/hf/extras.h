/* extras.h: what a folder says besides its architecture. It travels through checkpoints to exports
 * as the text of one JSON object, or as NULL for none. Nothing here is collective. */
#pragma once
#include "arch/architecture.h"

#include <jansson.h>

#define GENERATION_FILE "generation_config.json"

/* Reads the other keys of config.json, and the settings that transformers' generate would use. */
status extras_read(char **extras, const char *folder);
/* A member of that object, as a new object that is empty if there is none. */
json_t *extras_part(const char *extras, const char *name);
void extras_set_part(char **extras, const char *name, json_t *part);
/* The contents of generation_config.json, as a new object. */
json_t *extras_generation(const char *extras);
void extras_set_generation(char **extras, json_t *generation);
/* Takes the further end tokens from there, as that file prevails over config.json. */
void extras_adopt_end_ids(struct architecture *a, const char *extras);
/* Whether a setting of generate is one that changes its outputs, and has a value that does so. */
bool extras_changes_outputs(const char *key, const json_t *value);

/* Each appends a file of an export. */
void extras_write_config(struct buffer *text, const char *extras, const struct architecture *a);
void extras_write_generation(struct buffer *text, const char *extras, const struct architecture *a);
