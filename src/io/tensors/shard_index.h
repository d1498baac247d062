/* shard_index.h: the names of a model's weights, and the list of the files of a large one. */
#pragma once
#include "base/memory.h"
#include "base/strings.h"

#define WEIGHTS_FILE "model.safetensors"
#define WEIGHTS_INDEX_FILE "model.safetensors.index.json"

/* The first of these that a folder has is its weights, or their index. */
static const char *const weights_names[] = {WEIGHTS_FILE, WEIGHTS_INDEX_FILE, "pytorch_model.bin",
                                            "pytorch_model.bin.index.json"};
enum { WEIGHTS_NAME_COUNT = COUNT_OF(weights_names), MOST_SHARDS = 4096 };

/* Adds each shard's name once. A name that is not that of a file beside the index is refused. */
status shard_index_read(struct string_list *shards, const char *path);
/* Adds the files that one of weights_names stands for in `folder`: itself, or its shards. */
status shard_index_expand(struct string_list *files, const char *folder, const char *name);
