/* notes.h: what the table reader tells the user, starting with "file:line: ". */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <stdint.h>

/* A STATUS_BAD_INPUT failure. */
PRINTF_LIKE(3) status table_refuse(const char *path, int64_t line, const char *format, ...);
/* Logs a warning, unless this process has logged one of this format for this file. */
PRINTF_LIKE(3) void table_note(const char *path, int64_t line, const char *format, ...);

/* One file's notes, each as "line: text", for whoever must show them elsewhere or later. */
struct table_notes {
    struct string_list texts, formats;
};
/* Also adds this thread's notes to `notes`, until it is called with NULL. */
void table_notes_collect(struct table_notes *notes);
void table_notes_free(struct table_notes *notes);
/* Logs one of `texts`, unless this process has. */
void table_notes_repeat(const char *path, const char *text);

/* Users' text for a message, returned by value: shortened, and free of control characters. */
struct excerpt {
    char text[400];
};
/* The start of `text`, in quotes. */
struct excerpt excerpt_of(const char *text);
/* As many of the names as fit, each in quotes. */
struct excerpt excerpt_of_list(const struct string_list *names);
