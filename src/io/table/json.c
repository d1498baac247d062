/* JSON, JSON Lines and the binary formats: finds the rows of each piece of a file. */
#include "base/auto.h"
#include "base/memory.h"
#include "io/table/binary.h"
#include "io/table/json_layout.h"

#include <stdlib.h>

enum { NO_PARENT = -1 };

/* An object on the way to a row, or the row itself. */
struct scope {
    json_t *object;
    ptrdiff_t parent;
    int64_t line;
    bool is_row;
};

struct json_rows {
    struct json_path records, *fields;
    struct json_layout *layout; /* NULL for a binary format. */
    struct json_piece piece;
    struct scope *scopes;
    size_t scope_count, scope_capacity, next_scope;
    size_t objects_passed; /* While collecting: the place in the document's object_lines. */
};

/* ---- Rows ---- */

static ptrdiff_t add_scope(struct json_rows *self, struct scope scope) {
    self->scopes = memory_reserve(self->scopes, &self->scope_capacity, self->scope_count + 1,
                                  sizeof *self->scopes);
    self->scopes[self->scope_count] = scope;
    return (ptrdiff_t)self->scope_count++;
}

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
    if (self->piece.has_lines)
        file->row_line = self->piece.document.object_lines[self->objects_passed++];
    const ptrdiff_t place = add_scope(self, (struct scope){object, parent, file->row_line, is_row});

    const char *name = is_row ? NULL : self->records.steps[step].key, *key;
    json_t *inner = name ? json_member(object, name) : NULL, *value;
    if (!is_row && !inner)
        return table_refuse(file->path, file->row_line,
                            "data.records = %s needs %s here, but finds an object with %s.",
                            excerpt_of(self->records.text).text,
                            name ? excerpt_of(name).text : "a list", json_keys_of(object).text);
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
    const struct json_path *records = &((struct json_rows *)file->state)->records;
    if (json_is_object(value)) return collect_object(file, value, step, parent);
    if (!json_is_array(value))
        return table_refuse(file->path, file->row_line,
                            "each row must be an object, such as {\"source_text\": \"...\"}, but "
                            "here or just below is a plain value. If each row is a list, name its "
                            "items in data.columns.");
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
        struct json_piece *piece = &self->piece;
        TRY(file->binary ? binary_next(file, &piece->document.root)
                         : json_layout_next(self->layout, piece));
        *more = false;
        if (!piece->document.root) return OK;
        const ptrdiff_t parent =
            piece->outer ? add_scope(self, (struct scope){piece->outer, .parent = NO_PARENT})
                         : NO_PARENT;
        TRY(collect(file, piece->document.root, piece->step, parent));
    }
}

/* ---- Values ---- */

static status refuse_missing(const struct table_file *file, const struct json_path *path) {
    const struct json_rows *self = file->state;
    AUTO(string_list_free) struct string_list keys = {0};
    for (ptrdiff_t at = (ptrdiff_t)self->next_scope - 1; at != NO_PARENT;
         at = self->scopes[at].parent)
        json_add_keys(&keys, self->scopes[at].object);
    return json_path_refuse_missing(file, path, &keys);
}

/* Looks in the row, then outwards. */
static status field_values(struct table_file *file, size_t field, struct string_list *values) {
    const struct json_rows *self = file->state;
    const struct json_path *path = &self->fields[field];
    for (ptrdiff_t at = (ptrdiff_t)self->next_scope - 1; at != NO_PARENT;
         at = self->scopes[at].parent) {
        size_t step;
        json_t *start = json_path_start(path, self->scopes[at].object, &step);
        if (start) return json_path_follow(file, path, step, start, values);
    }
    return refuse_missing(file, path);
}

static status open_json(struct table_file *file) {
    struct json_rows *self = file->state = memory_new(1, sizeof *self);
    self->records = json_path_parse(file->records ? file->records : "");
    self->fields = memory_new(file->fields->count + 1, sizeof *self->fields);
    for (size_t i = 0; i < file->fields->count; i++)
        self->fields[i] = json_path_parse(file->fields->items[i]);
    return file->binary ? OK : json_layout_open(&self->layout, file, &self->records, self->fields);
}

static void close_json(struct table_file *file) {
    struct json_rows *self = file->state;
    json_layout_close(self->layout);
    for (size_t i = 0; i < file->fields->count; i++) json_path_free(&self->fields[i]);
    free(self->fields);
    json_path_free(&self->records);
    document_free(&self->piece.document);
    free(self->scopes);
    free(self);
}

const struct table_reader json_reader = {open_json, next_row, field_values, close_json};
