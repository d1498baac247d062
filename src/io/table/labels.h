/* labels.h: class labels, which a file stores as numbers, as the names that a text needs.
 *
 * `labels` has the shape of a row, less its lists: an object with the members that hold labels, and
 * for each label a list of the names. It has `true` for a value that `datasets` stores as JSON
 * text. */
#pragma once
#include "io/table/reader.h"

#include <jansson.h>

/* From the "huggingface" metadata that `datasets` writes. A new value, or NULL without labels. */
json_t *labels_of_datasets(const char *metadata);
/* Replaces the numbers and JSON texts in `row`. The number -1, for a row without a label, becomes
 * null. */
status labels_apply(const struct table_file *file, json_t *row, json_t *labels);
