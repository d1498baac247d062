#include "io/tensors/shard_index.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/model_json.h"

enum { INDEX_LIMIT = 64 << 20 };

status shard_index_read(struct string_list *shards, const char *path) {
    json_auto_t *root = NULL;
    TRY(model_json_read(&root, path, INDEX_LIMIT));
    json_t *weight_map = json_object_get(root, "weight_map");
    if (json_object_size(weight_map) == 0)
        return fail(STATUS_BAD_INPUT, "%s: \"weight_map\" is missing or empty.", path);
    const char *name;
    const json_t *value;
    json_object_foreach(weight_map, name, value) {
        const char *shard = json_is_string(value) ? json_string_value(value) : "";
        if (!shard[0] || shard[0] == '.' || strchr(shard, '/'))
            return fail(STATUS_BAD_INPUT,
                        "%s: the shard \"%s\" of %s is not the name of a file in this folder.",
                        path, shard, name);
        if (!string_list_has(shards, shard)) string_list_add(shards, shard);
        if (shards->count > MOST_SHARDS)
            return fail(STATUS_BAD_INPUT, "%s: more than the limit of %d shards.", path,
                        MOST_SHARDS);
    }
    return OK;
}

status shard_index_expand(struct string_list *files, const char *folder, const char *name) {
    if (!string_ends_with(name, ".index.json")) {
        string_list_add(files, name);
        return OK;
    }
    AUTO_FREE char *path = path_join(folder, name);
    return shard_index_read(files, path);
}
