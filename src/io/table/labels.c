#include "io/table/labels.h"

#include "base/model_json.h"
#include "io/real_text.h"
#include "io/table/notes.h"

/* A list is [FEATURE], or a type with a "feature". A struct has no "_type". */
static json_t *labels_of(json_t *feature) {
    if (json_is_array(feature)) return labels_of(json_array_get(feature, 0));
    const char *type = model_json_text(feature, "_type"), *key;
    if (strcmp(type, "ClassLabel") == 0) return json_incref(json_object_get(feature, "names"));
    if (strcmp(type, "Json") == 0 && !json_is_false(json_object_get(feature, "decode")))
        return json_true();
    if (*type) return labels_of(json_object_get(feature, "feature"));
    json_t *labels = NULL, *member;
    json_object_foreach(feature, key, member) {
        json_t *inner = labels_of(member);
        if (inner && !labels) labels = json_object();
        if (inner) json_object_set_new(labels, key, inner);
    }
    return labels;
}

json_t *labels_of_datasets(const char *metadata) {
    json_auto_t *root = metadata ? json_loads(metadata, 0, NULL) : NULL;
    return labels_of(json_object_get(json_object_get(root, "info"), "features"));
}

/* A new reference. In a row, every number is a text. */
static json_t *with_numbers_as_text(json_t *value) {
    if (json_is_integer(value))
        return json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_is_real(value)) return real_text(json_real_value(value), false);
    size_t index;
    const char *key;
    json_t *inner;
    json_array_foreach(value, index, inner)
        json_array_set_new(value, index, with_numbers_as_text(inner));
    json_object_foreach(value, key, inner)
        json_object_set_new(value, key, with_numbers_as_text(inner));
    return json_incref(value);
}

/* A new reference. As in `datasets`, a text that is not JSON stands for itself. */
static json_t *parsed(json_t *text) {
    json_auto_t *value = json_loadb(json_string_value(text), json_string_length(text),
                                    JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    return with_numbers_as_text(value ? value : text);
}

/* `named` becomes a new reference to what replaces `value`, or stays NULL if nothing does. */
static status apply(const struct table_file *file, const char *column, json_t **named,
                    json_t *value, json_t *labels) {
    *named = NULL;
    size_t index;
    const char *key;
    json_t *inner, *name;
    json_array_foreach(value, index, inner) {
        TRY(apply(file, column, &name, inner, labels));
        if (name) json_array_set_new(value, index, name);
    }
    json_object_foreach(labels, key, inner) {
        if (!json_object_get(value, key)) continue;
        TRY(apply(file, key, &name, json_object_get(value, key), inner));
        if (name) json_object_set_new(value, key, name);
    }
    if (json_is_string(value) && json_is_true(labels)) *named = parsed(value);
    if (!json_is_string(value) || json_array_size(labels) == 0) return OK;
    /* pyarrow keeps the metadata of a column that has since become text. */
    const char *text = json_string_value(value);
    char *rest;
    const long long number = strtoll(text, &rest, 10);
    if (rest == text || (*rest && strcmp(rest, ".0") != 0)) return OK;
    *named = number == -1 ? json_null() : json_incref(json_array_get(labels, (size_t)number));
    if (*named) return OK;
    return table_refuse(file->path, file->row_line,
                        "%s has the class label %lld, but the data set names only 0 to %zu. "
                        "Correct the label or the names.",
                        excerpt_of(column).text, number, json_array_size(labels) - 1);
}

status labels_apply(const struct table_file *file, json_t *row, json_t *labels) {
    json_t *unused; /* A row is an object, which changes in place. */
    return apply(file, "", &unused, row, labels);
}
