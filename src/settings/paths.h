/* paths.h: paths as users write them, made usable from the working directory or from anywhere. */
#pragma once
#include "settings/options.h"

/* Replaces `*text`, which was written in `folder`. Refuses a path in the manner of Windows. */
status paths_resolve(char **text, enum path_kind kind, const char *folder);
/* The same for every path in a member of the settings. */
status paths_resolve_member(void *member, const struct option_spec *option, const char *folder);
/* Returns a copy of a resolved path that starts at the root; or of any other text, as it is. */
char *paths_from_root(enum path_kind kind, const char *text);
