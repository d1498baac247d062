#include "format/shard_index.h"

#include "base/files.h"
#include "base/model_json.h"

enum { INDEX_LIMIT = 64 << 20, MOST_SHARDS = 4096 };

static status add_shards(struct string_list *shards, json_t *weight_map, const char *path) {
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

status shard_index_read(struct string_list *shards, const char *path) {
    struct buffer text = {0};
    json_t *root = NULL;
    status result = file_read(&text, path, INDEX_LIMIT);
    if (result.code == STATUS_OK) result = model_json_parse(&root, text.bytes, text.size, path);
    if (result.code == STATUS_OK)
        result = add_shards(shards, json_object_get(root, "weight_map"), path);
    json_decref(root);
    buffer_free(&text);
    return result;
}
