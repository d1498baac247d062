/* splits.h: folders that hold a data set's shards, as save_to_disk, TFDS and the hub write them. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

/* If `pattern` is such a folder, or FOLDER/SPLIT, appends the split's shards in reading order, and
 * otherwise nothing. A bare folder gives the split that goes with `setting`, such as "data.train"
 * or "predict.input"; with NULL, its only split. */
status splits_list_shards(struct string_list *shards, const char *pattern, const char *setting);
