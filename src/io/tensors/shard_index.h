/* shard_index.h: the names of a model's weights, and the list of the files of a large one. */
#pragma once
#include "base/strings.h"

#define WEIGHTS_FILE "model.safetensors"
#define WEIGHTS_INDEX_FILE "model.safetensors.index.json"

enum { WEIGHTS_NAME_COUNT = 4, MOST_SHARDS = 4096 };

/* The first of these that a folder has is its weights, or their index. */
extern const char *const weights_names[WEIGHTS_NAME_COUNT];

/* Adds each shard's name once. A name that is not that of a file beside the index is refused. */
status shard_index_read(struct string_list *shards, const char *path);
/* Adds the files that one of weights_names stands for in `folder`: itself, or its shards. */
status shard_index_expand(struct string_list *files, const char *folder, const char *name);
