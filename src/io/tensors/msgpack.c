#include "io/tensors/msgpack.h"

#include "base/model_json.h"

#include <inttypes.h>

enum { MOST_DEPTH = 32, MOST_VALUES = 1 << 21, LONGEST_TEXT = 1024, FIRST_LONG_FORM = 0xc0 };
enum kind { INVALID, NOTHING, UNSIGNED, SIGNED, TEXT, BINARY, EXTENSION, ARRAY, MAP };

/* A first byte gives the kind, and either a number or the width of one that follows. */
static const struct form {
    enum kind kind;
    int width;
    int64_t number;
} long_forms[32] = {
    // clang-format off
    {NOTHING, 0, 0},   {INVALID, 0, 0},   {UNSIGNED, 0, 0},  {UNSIGNED, 0, 1}, /* Nil and bools. */
    {BINARY, 1, 0},    {BINARY, 2, 0},    {BINARY, 4, 0},
    {EXTENSION, 1, 0}, {EXTENSION, 2, 0}, {EXTENSION, 4, 0},
    {NOTHING, 4, 0},   {NOTHING, 8, 0},                                        /* Reals. */
    {UNSIGNED, 1, 0},  {UNSIGNED, 2, 0},  {UNSIGNED, 4, 0},  {UNSIGNED, 8, 0},
    {SIGNED, 1, 0},    {SIGNED, 2, 0},    {SIGNED, 4, 0},    {SIGNED, 8, 0},
    {EXTENSION, 0, 1}, {EXTENSION, 0, 2}, {EXTENSION, 0, 4}, {EXTENSION, 0, 8}, {EXTENSION, 0, 16},
    {TEXT, 1, 0},      {TEXT, 2, 0},      {TEXT, 4, 0},
    {ARRAY, 2, 0},     {ARRAY, 4, 0},     {MAP, 2, 0},       {MAP, 4, 0},
    // clang-format on
};

struct cursor {
    const struct tensor_file *file;
    int64_t at, end;
    int depth, values;
    status result; /* Whenever a function returns false or NULL, this says why. */
};

static bool stop(struct cursor *cursor, const char *state) {
    cursor->result =
        fail(STATUS_BAD_INPUT, "%s: the file is %s, at byte %" PRId64 ". " STORED_REMEDY,
             cursor->file->storage.path, state, cursor->at);
    return false;
}

/* Skips the bytes if `bytes` is NULL. */
static bool take(struct cursor *cursor, void *bytes, int64_t size) {
    if (size > cursor->end - cursor->at) return stop(cursor, "cut short");
    if (bytes) cursor->result = tensor_file_read(cursor->file, bytes, (size_t)size, cursor->at);
    cursor->at += size;
    return cursor->result.code == STATUS_OK;
}

static struct form form_of(uint8_t first) {
    if (first < 0x80) return (struct form){UNSIGNED, 0, first};
    if (first < 0x90) return (struct form){MAP, 0, first & 15};
    if (first < 0xa0) return (struct form){ARRAY, 0, first & 15};
    if (first < FIRST_LONG_FORM) return (struct form){TEXT, 0, first & 31};
    return first < 0xe0 ? long_forms[first - FIRST_LONG_FORM]
                        : (struct form){SIGNED, 0, first - 256};
}

static bool read_form(struct form *form, struct cursor *cursor) {
    uint8_t first = 0, digits[8] = {0};
    if (!take(cursor, &first, 1)) return false;
    *form = form_of(first);
    if (form->kind == INVALID || ++cursor->values > MOST_VALUES || cursor->depth > MOST_DEPTH ||
        !take(cursor, digits, form->width))
        return cursor->result.code == STATUS_OK && stop(cursor, "damaged");
    uint64_t number = form->kind == SIGNED && digits[0] & 0x80 ? UINT64_MAX : 0;
    for (int i = 0; i < form->width; i++) number = number << 8 | digits[i];
    if (form->width) form->number = (int64_t)number;
    return true;
}

static json_t *read_text(struct cursor *cursor, int64_t size) {
    char text[LONGEST_TEXT + 1] = {0}; /* A longer text names nothing, and is left empty. */
    return take(cursor, size <= LONGEST_TEXT ? text : NULL, size) ? json_string_nocheck(text)
                                                                  : NULL;
}

static json_t *read_reference(struct cursor *cursor, struct form form) {
    if (!take(cursor, NULL, (form.kind == EXTENSION) + form.number)) return NULL;
    return json_pack("{sIsI}", "byte offset", (json_int_t)(cursor->at - form.number), "byte count",
                     (json_int_t)form.number);
}

static json_t *read_value(struct cursor *cursor);

static bool read_member(json_t *map, struct cursor *cursor) {
    json_auto_t *key = read_value(cursor);
    if (key && !json_is_string(key)) stop(cursor, "damaged");
    json_t *value = json_is_string(key) ? read_value(cursor) : NULL;
    if (value) json_object_set_new_nocheck(map, json_string_value(key), value);
    return value != NULL;
}

static json_t *read_items(struct cursor *cursor, struct form form) {
    json_t *items = form.kind == MAP ? json_object() : json_array();
    cursor->depth++;
    for (int64_t i = 0; i < form.number; i++) {
        if (form.kind == MAP ? read_member(items, cursor)
                             : json_array_append_new(items, read_value(cursor)) == 0)
            continue;
        json_decref(items);
        return NULL;
    }
    cursor->depth--;
    return items;
}

static json_t *read_value(struct cursor *cursor) {
    struct form form;
    if (!read_form(&form, cursor)) return NULL;
    switch (form.kind) {
    case UNSIGNED:
    case SIGNED: return json_integer(form.number);
    case TEXT: return read_text(cursor, form.number);
    case BINARY:
    case EXTENSION: return read_reference(cursor, form);
    case ARRAY:
    case MAP: return read_items(cursor, form);
    default: return json_null();
    }
}

status msgpack_read(json_t **out, const struct tensor_file *file, struct range bytes) {
    struct cursor cursor = {.file = file, .at = bytes.first, .end = bytes.first + bytes.count};
    *out = read_value(&cursor);
    return cursor.result;
}

bool msgpack_reference(struct range *bytes, const json_t *value, const struct tensor_file *file) {
    bytes->first = model_json_whole(json_object_get(value, "byte offset"), file->size);
    bytes->count =
        model_json_whole(json_object_get(value, "byte count"), file->size - bytes->first);
    return bytes->first >= 0 && bytes->count >= 0;
}
