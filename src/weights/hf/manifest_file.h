/* manifest_file.h: run.json, in a run's folder or an export. The export's copy travels in the
 * extras, so that a checkpoint has it too. For one rank. */
#pragma once
#include "weights/hf/staging.h"

#include <jansson.h>

#define MANIFEST_FILE "run.json"

/* A new object, or NULL unless the folder has a run.json that t5mpi wrote. */
json_t *manifest_file_read(const char *folder);
/* True if it has such a one, or none. Otherwise it warns. */
bool manifest_file_may_replace(const char *folder);
/* Replaces the one in the extras. NULL leaves none. */
void manifest_file_carry(char **extras, json_t *manifest);
/* Takes that of an export, if it has one. */
void manifest_file_load(char **extras, const char *folder);
/* Adds the one in the extras to an export into `folder`. */
status manifest_file_stage(struct staging *staging, const char *folder, const char *extras);
