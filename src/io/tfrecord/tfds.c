#include "io/tfrecord/tfds.h"

#include "base/memory.h"
#include "base/model_json.h"

enum { FILE_LIMIT = 64 << 20 };

/* A shard's name is DATASET-SPLIT.FORMAT-00001-of-00016. */
static status count_rows(struct tfds_shard *out, const json_t *info, const char *path) {
    const char *name = path_name(path), *dot = strchr(name, '.');
    const char *number = dot ? strchr(dot, '-') : NULL;
    size_t index;
    const json_t *split;
    json_array_foreach(json_object_get(info, "splits"), index, split) {
        AUTO_FREE char *start =
            string_format("%s-%s.", model_json_text(info, "name"), model_json_text(split, "name"));
        if (!number || !string_starts_with(name, start)) continue;
        out->is_in_folder = true;
        const json_t *lengths = json_object_get(split, "shardLengths");
        char *rest;
        const char *rows =
            json_string_value(json_array_get(lengths, strtoul(number + 1, &rest, 10)));
        if (!lengths || !string_starts_with(rest, "-of-")) continue;
        if (!rows || strtoul(rest + strlen("-of-"), NULL, 10) != json_array_size(lengths))
            return fail(
                STATUS_BAD_INPUT,
                "%s: dataset_info.json beside it lists %zu shards for this split, so the two "
                "are from different builds. Copy or build the data set again.",
                path, json_array_size(lengths));
        out->rows = strtoll(rows, NULL, 10);
    }
    return OK;
}

/* A name on each line. */
static status read_names(json_t *names, const char *path) {
    AUTO(buffer_free) struct buffer text = {0};
    TRY(file_read(&text, path, FILE_LIMIT));
    for (const char *line = buffer_text(&text); *(line += strspn(line, " \t\r\n"));) {
        size_t length = strcspn(line, "\n");
        while (strchr(" \t\r", line[length - 1])) length--;
        if (json_array_append_new(names, json_stringn(line, length)) != 0)
            return fail(STATUS_BAD_INPUT, "%s: is not UTF-8. Copy or build the data set again.",
                        path);
        line += length;
    }
    return OK;
}

static json_t *member_at(const json_t *object, const char *outer, const char *inner) {
    return json_object_get(json_object_get(object, outer), inner);
}

static char *joined(const char *outer, const char *separator, const char *inner) {
    return string_format("%s%s%s", outer, *outer ? separator : "", inner);
}

/* The feature "meta/kind" has its names in meta-kind.labels.txt, of which `stem` is the start.
 * Early releases put a feature's details under "content". */
static status read_labels(json_t *labels, const json_t *feature, const char *name, const char *stem,
                          const char *folder) {
    static const char *const wrappers[] = {"sequence", "optional", "content"};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        const json_t *item = member_at(feature, wrappers[i], "feature");
        if (item) return read_labels(labels, item, name, stem, folder);
    }
    json_t *members = member_at(feature, "featuresDict", "features"), *member;
    if (string_ends_with(model_json_text(feature, "type"), ".FeaturesDict"))
        members = json_object_get(feature, "content");
    const char *key;
    json_object_foreach(members, key, member) {
        AUTO_FREE char *inner_name = joined(name, "/", key), *inner_stem = joined(stem, "-", key);
        for (char *slash; (slash = strchr(inner_stem, '/'));) *slash = '.';
        TRY(read_labels(labels, member, inner_name, inner_stem, folder));
    }
    if (strcmp(model_json_text(json_object_get(feature, "tensor"), "dtype"), "bool") == 0)
        json_object_set_new(labels, name, json_pack("[bb]", false, true));
    AUTO_FREE char *path = string_format("%s/%s.labels.txt", folder, stem);
    if (!path_exists(path)) return OK;
    json_object_set_new(labels, name, json_array());
    return read_names(json_object_get(labels, name), path);
}

static status read_if_there(json_t **out, const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    return path_exists(path) ? model_json_read(out, path, FILE_LIMIT) : OK;
}

status tfds_describe(struct tfds_shard *out, const char *path) {
    *out = (struct tfds_shard){.rows = -1};
    AUTO_FREE char *folder = path_parent(path);
    json_auto_t *info = NULL, *features = NULL;
    TRY(read_if_there(&info, folder, "dataset_info.json"));
    TRY(count_rows(out, info, path));
    if (!out->is_in_folder) return OK;
    TRY(read_if_there(&features, folder, "features.json"));
    out->labels = json_object();
    return read_labels(out->labels, features, "", "", folder);
}

void tfds_shard_free(struct tfds_shard *shard) { json_decref(shard->labels); }
