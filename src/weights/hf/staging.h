/* staging.h: replaces the model in a folder. The new files are written to a folder inside it, so
 * that a model that is already there stays whole until the new one is. For one rank. */
#pragma once
#include "weights/hf/export_note.h"

#define STAGING_FOLDER ".export.partial"

struct staging;

/* Makes `folder` and locks it. Refuses one that holds another's files. Close `out` either way. */
status staging_open(struct staging **out, const char *folder, struct export_note note);
/* Writes the file `name` in STAGING_FOLDER. The model's config.json must come last. */
status staging_add(struct staging *staging, const char *name, const struct buffer *contents);
/* The same for a file that the caller makes in STAGING_FOLDER. */
void staging_expect(struct staging *staging, const char *name);
/* Removes the old model's files, and puts the new in their place in the order of their adding. */
status staging_publish(const struct staging *staging);
/* Removes whatever was not published. Accepts NULL. */
void staging_close(struct staging *staging);
