/* columns.h: which columns of a binary file the settings need, so that no other is read. */
#pragma once
#include "io/table/reader.h"

#include <jansson.h>

/* Deletes the others from `columns`, which is as in io/arrow/arrow.h. A field that starts with no
 * column is refused. If data.records does, it is meant for other files: the file's becomes NULL. */
status columns_choose(struct table_file *file, json_t *columns);
/* Whether some field may lead to the tf.Example feature `name`, such as "answers/text". */
bool columns_need_feature(const struct table_file *file, const char *name);
