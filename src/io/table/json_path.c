#include "io/table/json_path.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "io/table/template.h"

#include <stdlib.h>
#include <string.h>

/* The length of the "[]" or "[12]" at `text`, or 0. */
static size_t brackets_length(const char *text) {
    if (*text != '[') return 0;
    const size_t digits = strspn(text + 1, "0123456789");
    return text[1 + digits] == ']' ? digits + 2 : 0;
}

struct json_path json_path_parse(const char *text) {
    struct json_path path = {text, memory_new(strlen(text) + 1, sizeof(struct json_step)), 0};
    while (*text) {
        struct json_step *step = &path.steps[path.count++];
        size_t length = brackets_length(text);
        if (length) {
            step->item = length == 2 ? EVERY_ITEM : strtol(text + 1, NULL, 10);
        } else {
            while (text[length] && text[length] != '.' && !brackets_length(text + length)) length++;
            step->key = string_format("%.*s", (int)length, text);
        }
        text += length + (text[length] == '.');
    }
    return path;
}

void json_path_free(struct json_path *path) {
    for (size_t i = 0; i < path->count; i++) free(path->steps[i].key);
    free(path->steps);
}

json_t *json_member(json_t *object, const char *name) {
    json_t *found = json_object_get(object, name), *value;
    if (found) return found;
    AUTO_FREE char *wanted = name_folded(name);
    size_t matches = 0;
    const char *key;
    json_object_foreach(object, key, value) {
        AUTO_FREE char *folded = name_folded(key);
        if (strcmp(folded, wanted) == 0) matches++, found = value;
    }
    return matches == 1 ? found : NULL;
}

json_t *json_path_start(const struct json_path *path, json_t *object, size_t *step) {
    json_t *whole = json_object_get(object, path->text);
    *step = whole ? path->count : 1;
    return whole || !path->steps[0].key ? whole : json_member(object, path->steps[0].key);
}

void json_add_keys(struct string_list *keys, json_t *object) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) string_list_add(keys, key);
}

struct excerpt json_keys_of(json_t *object) {
    AUTO(string_list_free) struct string_list keys = {0};
    json_add_keys(&keys, object);
    return excerpt_of_list(&keys);
}

status json_path_refuse_missing(const struct table_file *file, const struct json_path *path,
                                const struct string_list *keys) {
    return table_refuse(file->path, file->row_line,
                        "this row has no field %s. Its fields are %s. Name yours in data.source, "
                        "data.target and predict.keep, and rows that lie deeper in data.records.",
                        excerpt_of(path->text).text, excerpt_of_list(keys).text);
}

/* A list of objects and an object of lists are the same data, so brackets may stand before or after
 * the keys between them: answers[0].text is answers.text[0]. Keys and brackets are therefore used
 * up apart, each in its own order. */
struct walk {
    const struct table_file *file;
    const struct json_path *path;
    struct string_list *values;
    long unused_item; /* Of brackets that were left over, and so belong to an earlier list. */
};

static size_t find_step(const struct json_path *path, size_t from, bool is_key) {
    while (from < path->count && (path->steps[from].key != NULL) != is_key) from++;
    return from;
}

static status add_text(const struct walk *walk, const json_t *value) {
    const char *text = json_string_value(value);
    const size_t size = json_string_length(value);
    if (!text || (strlen(text) == size && utf8_is_valid(text, size))) {
        string_list_add(walk->values, text ? text : json_is_true(value) ? "true" : "false");
        return OK;
    }
    return table_refuse(walk->file->path, walk->file->row_line, "%s holds %s. Remove it.",
                        excerpt_of(walk->path->text).text,
                        strlen(text) < size
                            ? "the zero character \\u0000"
                            : "half of a surrogate pair, or bytes that are not UTF-8");
}

/* `key` and `brackets` are the next unused steps of each kind. */
static status follow(struct walk *walk, size_t key, size_t brackets, json_t *value) {
    const struct json_path *path = walk->path;
    if (json_is_null(value)) {
        string_list_add(walk->values, NULL);
        return OK;
    }
    if (json_is_array(value)) {
        const long wanted = brackets < key ? path->steps[brackets].item : EVERY_ITEM;
        if (brackets < key) brackets = find_step(path, brackets + 1, false);
        size_t index;
        json_t *item;
        json_array_foreach(value, index, item) {
            if (wanted == EVERY_ITEM || (size_t)wanted == index)
                TRY(follow(walk, key, brackets, item));
        }
        return OK;
    }
    if (key == path->count && !json_is_object(value)) {
        if (brackets < key) walk->unused_item = path->steps[brackets].item;
        return add_text(walk, value);
    }
    json_t *inner = key < path->count ? json_member(value, path->steps[key].key) : NULL;
    if (inner) return follow(walk, find_step(path, key + 1, true), brackets, inner);
    return table_refuse(walk->file->path, walk->file->row_line,
                        "%s does not lead to text: it meets %s%s. A path names the keys down to a "
                        "text, as \"translation.de\" does.",
                        excerpt_of(path->text).text,
                        json_is_object(value) ? "an object with " : "a plain value",
                        json_is_object(value) ? json_keys_of(value).text : "");
}

status json_path_follow(const struct table_file *file, const struct json_path *path, size_t step,
                        json_t *value, struct string_list *values) {
    struct walk walk = {file, path, values, EVERY_ITEM};
    TRY(follow(&walk, find_step(path, step, true), find_step(path, step, false), value));
    if (walk.unused_item == EVERY_ITEM) return OK;
    AUTO(string_list_free) struct string_list all = *values;
    *values = (struct string_list){0};
    if ((size_t)walk.unused_item < all.count) string_list_add(values, all.items[walk.unused_item]);
    return OK;
}
