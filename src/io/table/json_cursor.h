/* json_cursor.h: walks a file of JSON values, loading only those that are asked for. Numbers become
 * strings, so that they keep their characters. After a failure, a cursor acts as at the end of the
 * file, and json_cursor_status gives the cause. */
#pragma once
#include "io/table/reader.h"

#include <jansson.h>

struct document {
    json_t *root;          /* Its strings may hold a zero, or half of a surrogate pair. */
    int64_t *object_lines; /* Where each object opens, in the order of the text. */
    size_t object_count, object_capacity;
};

void document_free(struct document *document);

struct json_cursor;

struct json_cursor *json_cursor_open(const struct table_file *file);
/* Accepts NULL. */
void json_cursor_close(struct json_cursor *cursor);
status json_cursor_status(const struct json_cursor *cursor);

/* Moves to the next value, and returns its first character; 0 at the end of the file. */
char json_cursor_peek(struct json_cursor *cursor);
int64_t json_cursor_line(const struct json_cursor *cursor);
/* Replaces the document, which starts zeroed, with the next value. With NULL, skips the value. */
void json_cursor_read(struct json_cursor *cursor, struct document *document);

/* Steps into the list or object that json_cursor_peek has found. */
void json_cursor_enter(struct json_cursor *cursor);
/* Moves to the next value in it; or steps out of it, and returns false. */
bool json_cursor_next(struct json_cursor *cursor);
/* Of that value; empty in a list. */
const char *json_cursor_key(const struct json_cursor *cursor);
