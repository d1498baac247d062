/* lines.h: a file as lines of UTF-8, however it is compressed, encoded and ended. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <stdint.h>

struct lines;

/* Refuses binary formats, and later any line of over `limit` bytes. `path` must outlive `out`,
 * which needs closing even after a failure. */
status lines_open(struct lines **out, const char *path, size_t limit);
/* Accepts NULL. */
void lines_close(struct lines *lines);
/* Points `line` at the next line, without its end, until the next call; NULL after the last. */
status lines_next(struct lines *lines, const char **line);
/* The number of the line last given, from 1. */
int64_t lines_number(const struct lines *lines);
/* True for a line of nothing but spaces. */
bool line_is_blank(const char *line);
