/* data_files.h: the list `data` of run.json, which says what each of a run's files held. */
#pragma once
#include "data/mixture.h"

#include <jansson.h>

/* Gives the leader a new list, with an object for each file: setting, task (in a mixture), path,
 * sha256 and rows. Collective over all ranks. */
status data_files_list(json_t **out, const struct grid *grid, const struct mixture *data);
/* Appends a sentence for each of the first few files of `now` whose contents differ from those that
 * the run in `folder` has recorded. For the leader. */
void data_files_name_edits(struct buffer *text, const json_t *now, const char *folder);
/* If the input is a run's settings.toml, warns of such files, and of any that its patterns have
 * gained or lost. For the leader. */
void data_files_warn_of_rerun(const json_t *now, const struct settings *settings);
