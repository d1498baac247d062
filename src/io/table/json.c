/* JSON and JSON Lines: finds the rows of each document, and follows paths into them. */
#include "base/auto.h"
#include "base/memory.h"
#include "io/table/binary.h"
#include "io/table/json_document.h"
#include "io/table/notes.h"
#include "io/table/template.h"

#include <stdlib.h>
#include <string.h>

enum { EVERY_ITEM = -1, NO_PARENT = -1 };

/* A path is keys and list places: "answers[].text" is answers, every item, text. */
struct step {
    char *key; /* NULL for a place in a list. */
    long item;
};

struct path {
    const char *text;
    struct step *steps;
    size_t count;
};

/* An object on the way to a row, or the row itself. */
struct scope {
    json_t *object;
    ptrdiff_t parent;
    int64_t line;
    bool is_row;
};

struct json_rows {
    struct path records, *fields;
    struct document document;
    struct scope *scopes;
    size_t scope_count, scope_capacity, next_scope;
    size_t objects_passed; /* While collecting: the place in document.object_lines. */
    bool noted_null;
};

/* ---- Paths ---- */

/* The length of the "[]" or "[12]" at `text`, or 0. */
static size_t brackets_length(const char *text) {
    if (*text != '[') return 0;
    const size_t digits = strspn(text + 1, "0123456789");
    return text[1 + digits] == ']' ? digits + 2 : 0;
}

static struct path path_parse(const char *text) {
    struct path path = {text, memory_new(strlen(text) + 1, sizeof(struct step)), 0};
    while (*text) {
        struct step *step = &path.steps[path.count++];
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

static void path_free(struct path *path) {
    for (size_t i = 0; i < path->count; i++) free(path->steps[i].key);
    free(path->steps);
}

/* The member of that name or, failing that, the only one whose name is loosely the same. */
static json_t *member_of(json_t *object, const char *name) {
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

static void add_keys(struct string_list *keys, json_t *object) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) string_list_add(keys, key);
}

static struct excerpt keys_of(json_t *object) {
    AUTO(string_list_free) struct string_list keys = {0};
    add_keys(&keys, object);
    return excerpt_of_list(&keys);
}

static const char *kind_of(const json_t *value) {
    return json_is_object(value) ? "an object" : json_is_array(value) ? "a list" : "a plain value";
}

/* ---- Rows ---- */

static size_t count_objects(json_t *value) {
    size_t count = json_is_object(value), index;
    const char *key;
    json_t *inner;
    json_object_foreach(value, key, inner) count += count_objects(inner);
    json_array_foreach(value, index, inner) count += count_objects(inner);
    return count;
}

static status collect(struct table_file *file, json_t *value, size_t step, ptrdiff_t parent);

static status collect_items(struct table_file *file, json_t *list, long wanted, size_t step,
                            ptrdiff_t parent) {
    struct json_rows *self = file->state;
    size_t index;
    json_t *item;
    json_array_foreach(list, index, item) {
        if (wanted == EVERY_ITEM || (size_t)wanted == index)
            TRY(collect(file, item, step, parent));
        else
            self->objects_passed += count_objects(item);
    }
    return OK;
}

static status collect_object(struct table_file *file, json_t *object, size_t step,
                             ptrdiff_t parent) {
    struct json_rows *self = file->state;
    const bool is_row = step == self->records.count;
    if (!file->binary) file->row_line = self->document.object_lines[self->objects_passed++];
    self->scopes = memory_reserve(self->scopes, &self->scope_capacity, self->scope_count + 1,
                                  sizeof *self->scopes);
    const ptrdiff_t place = (ptrdiff_t)self->scope_count++;
    self->scopes[place] = (struct scope){object, parent, file->row_line, is_row};

    const char *name = is_row ? NULL : self->records.steps[step].key, *key;
    json_t *inner = name ? member_of(object, name) : NULL, *value;
    if (!is_row && !inner)
        return table_refuse(file->path, file->row_line,
                            "data.records = %s needs %s here, but finds an object with %s.",
                            excerpt_of(self->records.text).text,
                            name ? excerpt_of(name).text : "a list", keys_of(object).text);
    json_object_foreach(object, key, value) {
        if (value == inner)
            TRY(collect(file, value, step + 1, place));
        else
            self->objects_passed += count_objects(value);
    }
    return OK;
}

/* Follows data.records from `step` on, in the order of the text. A list needs no "[]". */
static status collect(struct table_file *file, json_t *value, size_t step, ptrdiff_t parent) {
    const struct path *records = &((struct json_rows *)file->state)->records;
    if (json_is_object(value)) return collect_object(file, value, step, parent);
    if (!json_is_array(value))
        return table_refuse(file->path, file->row_line,
                            "each row must be an object, such as {\"source_text\": \"...\"}, but "
                            "here or just below is a plain value.");
    if (step < records->count && !records->steps[step].key)
        return collect_items(file, value, records->steps[step].item, step + 1, parent);
    return collect_items(file, value, EVERY_ITEM, step, parent);
}

static status next_row(struct table_file *file, bool *more) {
    struct json_rows *self = file->state;
    for (;;) {
        while (self->next_scope < self->scope_count) {
            const struct scope *scope = &self->scopes[self->next_scope++];
            file->row_line = scope->line;
            *more = scope->is_row;
            if (*more) return OK;
        }
        self->scope_count = self->next_scope = self->objects_passed = 0;
        TRY(file->binary ? binary_next(file, &self->document.root)
                         : table_document_read(&self->document, file));
        *more = false;
        if (!self->document.root) return OK;
        TRY(collect(file, self->document.root, 0, NO_PARENT));
    }
}

/* ---- Values ---- */

static void add_nothing(struct table_file *file, const struct path *path,
                        struct string_list *values) {
    struct json_rows *self = file->state;
    if (!self->noted_null)
        table_note(file->path, file->row_line,
                   "%s is null or an empty list. Such values are read as empty text.",
                   excerpt_of(path->text).text);
    self->noted_null = true;
    string_list_add(values, "");
}

static status follow(struct table_file *file, const struct path *path, size_t step, json_t *value,
                     struct string_list *values) {
    const struct step *next = step < path->count ? &path->steps[step] : NULL;
    if (json_is_null(value)) return OK;
    if (json_is_array(value)) {
        const bool has_brackets = next && !next->key;
        size_t index;
        json_t *item;
        json_array_foreach(value, index, item) {
            if (!has_brackets || next->item == EVERY_ITEM || (size_t)next->item == index)
                TRY(follow(file, path, step + has_brackets, item, values));
        }
        return OK;
    }
    if (!next && !json_is_object(value)) {
        const char *truth = json_is_true(value) ? "true" : "false";
        string_list_add(values, json_is_string(value) ? json_string_value(value) : truth);
        return OK;
    }
    json_t *inner = next && next->key ? member_of(value, next->key) : NULL;
    if (inner) return follow(file, path, step + 1, inner, values);
    return table_refuse(file->path, file->row_line,
                        "%s does not lead to text: it meets %s%s%s. Write a path such as "
                        "\"answers[].text\".",
                        excerpt_of(path->text).text, kind_of(value),
                        json_is_object(value) ? " with " : "",
                        json_is_object(value) ? keys_of(value).text : "");
}

static status refuse_missing(const struct table_file *file, const struct path *path) {
    const struct json_rows *self = file->state;
    AUTO(string_list_free) struct string_list keys = {0};
    for (ptrdiff_t at = (ptrdiff_t)self->next_scope - 1; at != NO_PARENT;
         at = self->scopes[at].parent)
        add_keys(&keys, self->scopes[at].object);
    return table_refuse(file->path, file->row_line,
                        "this row has no field %s. Its fields are %s. Name yours in data.source, "
                        "data.target and predict.keep, and rows that lie deeper in data.records.",
                        excerpt_of(path->text).text, excerpt_of_list(&keys).text);
}

/* Looks in the row, then outwards. A key may itself look like a path, as "meta.title" does. */
static status field_values(struct table_file *file, size_t field, struct string_list *values) {
    const struct json_rows *self = file->state;
    const struct path *path = &self->fields[field];
    const char *first_key = path->steps[0].key;
    for (ptrdiff_t at = (ptrdiff_t)self->next_scope - 1; at != NO_PARENT;
         at = self->scopes[at].parent) {
        json_t *whole = json_object_get(self->scopes[at].object, path->text);
        json_t *start = whole || !first_key ? whole : member_of(self->scopes[at].object, first_key);
        if (!start) continue;
        TRY(follow(file, path, whole ? path->count : 1, start, values));
        if (values->count == 0) add_nothing(file, path, values);
        return OK;
    }
    return refuse_missing(file, path);
}

static status open_json(struct table_file *file) {
    struct json_rows *self = file->state = memory_new(1, sizeof *self);
    self->records = path_parse(file->records ? file->records : "");
    self->fields = memory_new(file->fields->count + 1, sizeof *self->fields);
    for (size_t i = 0; i < file->fields->count; i++)
        self->fields[i] = path_parse(file->fields->items[i]);
    return OK;
}

static void close_json(struct table_file *file) {
    struct json_rows *self = file->state;
    for (size_t i = 0; i < file->fields->count; i++) path_free(&self->fields[i]);
    free(self->fields);
    path_free(&self->records);
    document_free(&self->document);
    free(self->scopes);
    free(self);
}

const struct table_reader json_reader = {open_json, next_row, field_values, close_json};
