#include "io/table/json_layout.h"

#include "base/auto.h"
#include "base/memory.h"
#include "io/table/json_survey.h"

#include <stdlib.h>
#include <string.h>

enum layout_kind {
    LAYOUT_VALUES,  /* One value after another. A list gives its items. */
    LAYOUT_ITEMS,   /* The items of one list or object, which the cursor has entered. */
    LAYOUT_COLUMNS, /* A cursor in each column, so that none is held whole. */
};

struct json_layout {
    struct table_file *file;
    const struct json_path *records, *fields;
    enum layout_kind kind;
    struct json_cursor **cursors;
    size_t cursor_count;
    bool is_in_list;
    size_t item_step;         /* The piece's `step`, for an item. */
    struct string_list names; /* Of the columns, or of the cells of a row that is a list. */
    json_t *outer;
};

/* ---- Choosing ---- */

static void enter(struct json_layout *self, struct json_cursor *cursor) {
    json_cursor_peek(cursor);
    json_cursor_enter(cursor);
    self->cursors[self->cursor_count++] = cursor;
}

static status load_member(json_t **out, const struct table_file *file, const json_t *place) {
    AUTO(document_free) struct document document = {0};
    struct json_cursor *cursor = json_survey_open_at(file, place);
    json_cursor_read(cursor, &document);
    const status loaded = json_cursor_status(cursor);
    json_cursor_close(cursor);
    *out = json_incref(document.root);
    return loaded;
}

static const char *key_at(const struct json_survey *survey, const json_t *place) {
    const char *key;
    json_t *value;
    json_object_foreach(survey->places, key, value) if (value == place) break;
    return key;
}

static bool is_list(const struct json_survey *survey, const char *key) {
    return key && json_object_get(survey->list_keys, key);
}

static bool is_asked_for(const struct json_layout *self, json_t *object, const json_t *member) {
    size_t step;
    for (size_t i = 0; i < self->file->fields->count; i++) {
        const json_t *start = json_path_start(&self->fields[i], object, &step);
        if (start && (!member || start == member)) return true;
    }
    return false;
}

/* Finds the step after the list that is met at `step`. False if only one item of it is wanted. */
static bool passes_list(const struct json_path *records, size_t step, size_t *next) {
    const bool has_brackets = step < records->count && !records->steps[step].key;
    *next = step + has_brackets;
    return !has_brackets || records->steps[step].item == EVERY_ITEM;
}

/* Streams the list that the first key of data.records names. */
static status choose_records(struct json_layout *self, const struct json_survey *survey) {
    const char *first = self->records->steps[0].key, *key;
    json_t *place = first ? json_member(survey->places, first) : NULL, *other;
    if (first && !place)
        return table_refuse(self->file->path, 1,
                            "data.records = %s needs %s here, but finds an object with %s.",
                            excerpt_of(self->records->text).text, excerpt_of(first).text,
                            json_keys_of(survey->places).text);
    if (!place || !is_list(survey, key_at(survey, place)) ||
        !passes_list(self->records, 1, &self->item_step))
        return OK;
    self->outer = json_object();
    json_object_foreach(survey->places, key, other) {
        json_t *value = json_null(); /* Only for a message to list its key. */
        if (is_asked_for(self, survey->places, other)) TRY(load_member(&value, self->file, other));
        json_object_set_new(self->outer, key, value);
    }
    self->kind = LAYOUT_ITEMS;
    enter(self, json_survey_open_at(self->file, place));
    return OK;
}

/* orient="split" or, without `columns`, "table". */
static status choose_data(struct json_layout *self, const struct json_survey *survey,
                          const json_t *columns) {
    json_auto_t *names = NULL;
    if (columns) TRY(load_member(&names, self->file, columns));
    string_list_free(&self->names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        string_list_add(&self->names, name ? name : "");
    }
    self->kind = LAYOUT_ITEMS;
    enter(self, json_survey_open_at(self->file, json_object_get(survey->places, "data")));
    return OK;
}

static bool starts_with_row_number(json_t *object) {
    const char *key = json_object_iter_key(json_object_iter(object));
    return key && *key && !key[strspn(key, "0123456789")];
}

/* orient="columns", or a list for each column. One row may have only objects or lists too, but its
 * paths then go on into them. */
static status choose_columns(struct json_layout *self, const struct json_survey *survey) {
    bool is_table = starts_with_row_number(survey->first_keys);
    size_t step;
    for (size_t i = 0; i < self->file->fields->count; i++) {
        AUTO(string_list_free) struct string_list keys = {0};
        json_add_keys(&keys, survey->places);
        if (!json_path_start(&self->fields[i], survey->places, &step))
            return json_path_refuse_missing(self->file, &self->fields[i], &keys);
        is_table |= step == self->fields[i].count;
    }
    if (!is_table || (survey->lists < survey->members && survey->objects < survey->members))
        return OK;
    self->kind = LAYOUT_COLUMNS;
    string_list_free(&self->names);
    const char *key;
    json_t *place;
    json_object_foreach(survey->places, key, place) {
        if (!is_asked_for(self, survey->places, place)) continue;
        string_list_add(&self->names, key);
        enter(self, json_survey_open_at(self->file, place));
    }
    return OK;
}

static status choose(struct json_layout *self, const struct json_survey *survey) {
    if (!survey->is_alone || self->file->fields->count == 0) return OK;
    if (self->records->count) return choose_records(self, survey);
    json_t *places = survey->places;
    const int64_t besides_index = survey->members - is_list(survey, "index");
    if (besides_index == 2 && is_list(survey, "data") && is_list(survey, "columns"))
        return choose_data(self, survey, json_object_get(places, "columns"));
    if (survey->members == 2 && is_list(survey, "data") && json_object_get(places, "schema"))
        return choose_data(self, survey, NULL);
    const bool is_by_index = survey->objects == survey->members &&
                             !is_asked_for(self, places, NULL) &&
                             (!survey->members || starts_with_row_number(places) ||
                              is_asked_for(self, survey->first_keys, NULL));
    if (!is_by_index) return choose_columns(self, survey);
    self->kind = LAYOUT_ITEMS;
    enter(self, json_cursor_open(self->file));
    return OK;
}

static status survey_and_choose(struct json_layout *self) {
    AUTO(string_list_free) struct string_list wanted = {0};
    if (self->records->steps[0].key) string_list_add(&wanted, self->records->steps[0].key);
    for (const struct json_path *field = self->fields;
         field < self->fields + self->file->fields->count; field++) {
        string_list_add(&wanted, field->text);
        if (field->steps[0].key) string_list_add(&wanted, field->steps[0].key);
    }
    AUTO(json_survey_free) struct json_survey survey = {0};
    TRY(json_survey_make(&survey, self->file, &wanted));
    return choose(self, &survey);
}

status json_layout_open(struct json_layout **out, struct table_file *file,
                        const struct json_path *records, const struct json_path *fields) {
    struct json_layout *self = *out = memory_new(1, sizeof *self);
    *self = (struct json_layout){file, records, fields,
                                 .cursors = memory_new(file->fields->count + 1, sizeof(void *))};
    file->row_line = 1;
    for (size_t i = 0; file->columns && i < file->columns->count; i++)
        string_list_add(&self->names, file->columns->items[i]);
    if (file->kind == TABLE_JSON) TRY(survey_and_choose(self));
    if (self->kind == LAYOUT_VALUES) self->cursors[self->cursor_count++] = json_cursor_open(file);
    return json_cursor_status(self->cursors[0]);
}

void json_layout_close(struct json_layout *self) {
    if (!self) return;
    for (size_t i = 0; i < self->cursor_count; i++) json_cursor_close(self->cursors[i]);
    free(self->cursors);
    string_list_free(&self->names);
    json_decref(self->outer);
    free(self);
}

/* ---- Reading ---- */

/* Makes a row that is a list into an object. */
static status name_cells(const struct json_layout *self, struct json_piece *piece) {
    json_auto_t *cells = piece->document.root;
    json_t *row = piece->document.root = json_object();
    piece->has_lines = false;
    if (json_array_size(cells) != self->names.count)
        return table_refuse(self->file->path, self->file->row_line,
                            "this row has %zu values, but the columns are %s.",
                            json_array_size(cells), excerpt_of_list(&self->names).text);
    for (size_t i = 0; i < self->names.count; i++) {
        const char *name = self->names.items[i];
        const json_t *earlier = json_object_get(row, name);
        if (earlier && string_list_has(self->file->fields, name))
            return table_refuse(self->file->path, self->file->row_line,
                                "several columns are called %s. Rename all but one.",
                                excerpt_of(name).text);
        json_object_set_nocheck(row, name, json_array_get(cells, i));
    }
    return OK;
}

static status read_piece(struct json_layout *self, struct json_piece *piece, size_t step) {
    struct json_cursor *cursor = self->cursors[0];
    self->file->row_line = json_cursor_line(cursor);
    json_cursor_read(cursor, &piece->document);
    TRY(json_cursor_status(cursor));
    piece->has_lines = true;
    piece->step = step;
    piece->outer = self->outer;
    const bool is_cells = self->names.count && json_is_array(piece->document.root);
    return is_cells && step == self->records->count ? name_cells(self, piece) : OK;
}

/* In JSON Lines, data.columns names the items of each line's list. */
static status next_value(struct json_layout *self, struct json_piece *piece) {
    struct json_cursor *cursor = self->cursors[0];
    const bool lists_are_rows = self->names.count && self->file->kind == TABLE_JSON_LINES;
    for (;;) {
        if (self->is_in_list && json_cursor_next(cursor))
            return read_piece(self, piece, self->item_step);
        const char first = json_cursor_peek(cursor);
        if (!first) return json_cursor_status(cursor);
        self->is_in_list =
            first == '[' && !lists_are_rows && passes_list(self->records, 0, &self->item_step);
        if (!self->is_in_list) return read_piece(self, piece, 0);
        json_cursor_enter(cursor);
    }
}

static status next_of_columns(struct json_layout *self, struct json_piece *piece) {
    const struct json_cursor *first = self->cursors[0];
    AUTO(document_free) struct document cell = {0};
    json_auto_t *row = json_object();
    bool has_row = false;
    for (size_t i = 0; i < self->cursor_count; i++) {
        struct json_cursor *cursor = self->cursors[i];
        const bool has_cell = json_cursor_next(cursor);
        if (i == 0) has_row = has_cell, self->file->row_line = json_cursor_line(first);
        if (has_cell) json_cursor_read(cursor, &cell);
        TRY(json_cursor_status(cursor));
        if (has_cell != has_row || strcmp(json_cursor_key(cursor), json_cursor_key(first)) != 0)
            return table_refuse(
                self->file->path, json_cursor_line(cursor),
                "the columns %s and %s do not have the same rows in the same order. "
                "Write the table again, or as JSON Lines.",
                excerpt_of(self->names.items[0]).text, excerpt_of(self->names.items[i]).text);
        if (has_cell) json_object_set(row, self->names.items[i], cell.root);
    }
    if (has_row) piece->document.root = json_incref(row);
    return OK;
}

status json_layout_next(struct json_layout *self, struct json_piece *piece) {
    json_decref(piece->document.root);
    piece->document.root = NULL;
    if (self->kind == LAYOUT_VALUES) return next_value(self, piece);
    if (self->kind == LAYOUT_COLUMNS) return next_of_columns(self, piece);
    if (json_cursor_next(self->cursors[0])) return read_piece(self, piece, self->item_step);
    return json_cursor_status(self->cursors[0]);
}
