/* charset.h: bytes in a known encoding to UTF-8, strictly. Nothing is guessed. */
#pragma once
#include "base/strings.h"

#include <iconv.h>

/* The encoding that a byte order mark at the start of `bytes` declares, or NULL. */
const char *charset_of_mark(const char *bytes, size_t size);
/* False if the system knows no such encoding. Otherwise release `out` with iconv_close. */
bool charset_open(iconv_t *out, const char *name);
/* Appends the text of `*bytes` and moves past it; part of a last character stays, unless this
 * `is_end`. False, with the text before it, at a byte that does not decode. */
bool charset_decode(iconv_t converter, struct buffer *text, char **bytes, size_t *size,
                    bool is_end);
