/* kept_base.h: a LoRA run's own copy of a base that another run may prune or export anew. It is
 * made of hard links where those are possible, so it takes no room while the original lasts. For
 * one rank; paths are new strings. */
#pragma once
#include "base/status.h"

#include <stdbool.h>

#define KEPT_BASE_FOLDER "kept-base"

/* Keeps `base`, a model's description, in a new run's folder if t5mpi wrote it. */
status kept_base_make(const char *output, const char *base);
/* What the run in `output` has kept, as model.from takes it; or NULL. */
char *kept_base_find(const char *output);
/* True if the run that made `kept` has put later weights at `base`, or has pruned it. */
bool kept_base_is_superseded(const char *kept, const char *base);
