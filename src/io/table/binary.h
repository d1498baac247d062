/* binary.h: the rows of a Parquet, Arrow or TFRecord file, each as the object that the same row is
 * in JSON Lines. Paths and templates therefore mean the same in all of them. */
#pragma once
#include "io/table/reader.h"

#include <jansson.h>

/* `out` needs closing even after a failure. */
status binary_open(struct binary **out, struct table_file *file);
/* Accepts NULL. */
void binary_close(struct binary *binary);
/* Replaces `row`, which may be NULL, with the file's next; NULL after the last. Numbers are
 * strings. It sets the file's row_line. */
status binary_next(struct table_file *file, json_t **row);

/* Mixes into `hash` what the rows take from other files: the names of TFDS's class labels. */
status binary_hash_labels(uint64_t *hash, const char *path);
