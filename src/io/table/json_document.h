/* json_document.h: reads the JSON values of a file, one after another. A JSON Lines file has many
 * and a JSON file usually one. Numbers become strings, so that they keep their characters. */
#pragma once
#include "io/table/reader.h"

#include <jansson.h>

struct document {
    json_t *root;          /* NULL after the last. */
    int64_t *object_lines; /* Where each object opens, in the order of the text. */
    size_t object_count, object_capacity;
};

/* Replaces the document, which starts zeroed, with the file's next. */
status table_document_read(struct document *document, struct table_file *file);
void document_free(struct document *document);
