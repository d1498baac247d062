/* shard_index.h: the list of files over which a large model's tensors are spread. */
#pragma once
#include "base/strings.h"

#define WEIGHTS_FILE "model.safetensors"
#define WEIGHTS_INDEX_FILE "model.safetensors.index.json"

/* Adds each shard's name once. A name that is not that of a file beside the index is refused. */
status shard_index_read(struct string_list *shards, const char *path);
