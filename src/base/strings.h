/* strings.h: owned strings, growing buffers and lists. A zeroed buffer or list is empty. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>

struct buffer {
    char *bytes; /* NULL, or `size` bytes and a NUL. */
    size_t size, capacity;
};

struct string_list {
    char **items;
    size_t count, capacity;
};

/* These return a new string for the caller to free. string_copy passes NULL through. */
char *string_copy(const char *text);
PRINTF_LIKE(1) char *string_format(const char *format, ...);
bool string_starts_with(const char *text, const char *prefix);
bool string_ends_with(const char *text, const char *suffix);

void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
PRINTF_LIKE(2) void buffer_printf(struct buffer *buffer, const char *format, ...);
/* The contents, as a string that is never NULL. */
const char *buffer_text(const struct buffer *buffer);
/* Empties the buffer and keeps its memory. */
void buffer_clear(struct buffer *buffer);
void buffer_free(struct buffer *buffer);

/* Appends a copy of `text`. */
void string_list_add(struct string_list *list, const char *text);
bool string_list_has(const struct string_list *list, const char *text);
/* Frees the items and leaves the list empty. */
void string_list_free(struct string_list *list);

/* Short texts for messages, returned by value: `human_bytes(n).text` is "1.50 GiB". */
struct short_text {
    char text[32];
};
struct short_text human_bytes(double bytes);
struct short_text human_seconds(double seconds); /* "0.4s", "3m05s", "2h10m" */
/* The shortest decimal text that reads back as exactly `value`, with a "." or an exponent. */
struct short_text exact_real(double value);
