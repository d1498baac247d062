/* utf8.h: checks UTF-8, and reads and writes it a character at a time. */
#pragma once
#include "base/strings.h"

#include <stdint.h>

bool utf8_is_valid(const char *text, size_t size);
/* The bytes before the first that is not UTF-8. */
size_t utf8_valid_size(const char *text, size_t size);
bool utf8_is_ascii(const char *text, size_t size);
/* Returns the character at `*text` and moves past it. A byte that is not UTF-8 gives U+FFFD. */
int32_t utf8_take(const char **text);
void utf8_append(struct buffer *text, int32_t code);
/* True for all that some reader of lines takes for the end of one. */
bool utf8_ends_line(int32_t code);
