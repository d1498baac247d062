#include "io/table/json_survey.h"

#include "base/auto.h"
#include "io/table/notes.h"
#include "io/table/template.h"

enum { KEYS_FOR_MESSAGES = 64 };

static bool is_kept(const json_t *kept, const char *key, const struct string_list *folded_names) {
    if (json_object_size(kept) < KEYS_FOR_MESSAGES) return true;
    AUTO_FREE char *folded = name_folded(key);
    return string_list_has(folded_names, folded);
}

static void take_first_keys(json_t *keys, struct json_cursor *cursor,
                            const struct string_list *folded_names) {
    for (json_cursor_enter(cursor); json_cursor_next(cursor); json_cursor_read(cursor, NULL))
        if (is_kept(keys, json_cursor_key(cursor), folded_names))
            json_object_set_new(keys, json_cursor_key(cursor), json_null());
}

static status survey_members(struct json_survey *out, struct json_cursor *cursor, const char *path,
                             const struct string_list *folded_names) {
    if (json_cursor_peek(cursor) != '{') return json_cursor_status(cursor);
    for (json_cursor_enter(cursor); json_cursor_next(cursor); out->members++) {
        const char *key = json_cursor_key(cursor), first = json_cursor_peek(cursor);
        if (json_object_get(out->places, key))
            return table_refuse(path, json_cursor_line(cursor), "duplicate object key %s.",
                                excerpt_of(key).text);
        if (is_kept(out->places, key, folded_names)) {
            json_object_set_new(out->places, key, json_integer(out->members));
            if (first == '[') json_object_set_new(out->list_keys, key, json_null());
        }
        out->lists += first == '[';
        out->objects += first == '{';
        if (out->members == 0 && first == '{')
            take_first_keys(out->first_keys, cursor, folded_names);
        else
            json_cursor_read(cursor, NULL);
    }
    out->is_alone = !json_cursor_peek(cursor);
    return json_cursor_status(cursor);
}

status json_survey_make(struct json_survey *out, const struct table_file *file,
                        const struct string_list *wanted) {
    *out = (struct json_survey){json_object(), json_object(), .first_keys = json_object()};
    AUTO(string_list_free) struct string_list folded_names = {0};
    for (size_t i = 0; i < wanted->count; i++) {
        AUTO_FREE char *folded = name_folded(wanted->items[i]);
        string_list_add(&folded_names, folded);
    }
    struct json_cursor *cursor = json_cursor_open(file);
    const status surveyed = survey_members(out, cursor, file->path, &folded_names);
    json_cursor_close(cursor);
    return surveyed;
}

void json_survey_free(struct json_survey *survey) {
    json_decref(survey->places);
    json_decref(survey->list_keys);
    json_decref(survey->first_keys);
}

struct json_cursor *json_survey_open_at(const struct table_file *file, const json_t *place) {
    struct json_cursor *cursor = json_cursor_open(file);
    json_cursor_peek(cursor);
    json_cursor_enter(cursor);
    for (json_int_t i = 0; json_cursor_next(cursor) && i < json_integer_value(place); i++)
        json_cursor_read(cursor, NULL);
    return cursor;
}
