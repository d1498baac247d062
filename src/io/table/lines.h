/* lines.h: a file as lines of UTF-8, however they are ended. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <stdint.h>

/* docs/reference/data.md states it: the bytes of a line or a row, and of the texts made from it. */
enum { TABLE_ROW_LIMIT = 16 << 20 };

struct lines;

/* A carriage return on its own ends lines only in a file without line feeds or, if it `has_header`,
 * where one ends the first line. The rest is as for decoder_open. */
status lines_open(struct lines **out, const char *path, const char *encoding, bool has_header);
/* Accepts NULL. */
void lines_close(struct lines *lines);
/* Points `line` at the next line, without its end, until the next call; NULL after the last. */
status lines_next(struct lines *lines, const char **line);
/* The number of the line last given, from 1. */
int64_t lines_number(const struct lines *lines);

/* For looking ahead. The text from a held place on stays in memory until that is released. */
struct lines_place {
    size_t offset;
    int64_t number;
};
struct lines_place lines_hold(struct lines *lines);
/* If it `rewinds`, the lines after the place are given again. */
void lines_release(struct lines *lines, struct lines_place place, bool rewinds);

/* True for a line of nothing but spaces. */
bool line_is_blank(const char *line);
