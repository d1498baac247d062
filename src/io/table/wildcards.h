/* wildcards.h: the paths that a glob matches. */
#pragma once
#include "base/strings.h"

/* As glob(3), and ** matches any depth of folders. The paths are sorted by their bytes, not by the
 * locale, because the order of rows is part of a run. `paths` starts empty. */
void wildcards_expand(struct string_list *paths, const char *pattern);
