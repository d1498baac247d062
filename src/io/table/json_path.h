/* json_path.h: paths such as "answers[].text", and the texts that they lead to. */
#pragma once
#include "io/table/notes.h"
#include "io/table/reader.h"

#include <jansson.h>

enum { EVERY_ITEM = -1 };

/* A path is keys and list places: "answers[].text" is answers, every item, text. */
struct json_step {
    char *key; /* NULL for a place in a list. */
    long item;
};

struct json_path {
    const char *text;
    struct json_step *steps;
    size_t count;
};

/* `text` must outlive the path. */
struct json_path json_path_parse(const char *text);
void json_path_free(struct json_path *path);

/* The member of that name or, failing that, the only one whose name is loosely the same. */
json_t *json_member(json_t *object, const char *name);
/* The member with which the path starts, or NULL. `step` becomes the first step after it: a key may
 * itself look like a path, as "meta.title" does. */
json_t *json_path_start(const struct json_path *path, json_t *object, size_t *step);
/* Appends the texts that the steps from `step` on lead to, as a table_reader's `values` does. */
status json_path_follow(const struct table_file *file, const struct json_path *path, size_t step,
                        json_t *value, struct string_list *values);

void json_add_keys(struct string_list *keys, json_t *object);
struct excerpt json_keys_of(json_t *object);
/* For a row, or a table, that has `keys` but not the path's first. */
status json_path_refuse_missing(const struct table_file *file, const struct json_path *path,
                                const struct string_list *keys);
