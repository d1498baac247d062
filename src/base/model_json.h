/* model_json.h: what the readers of a model's files share. For layers that link Jansson. */
#pragma once
#include "base/auto.h"
#include "base/files.h"

#include <jansson.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Refuses the few lines that `git clone` leaves in place of a large file, given its first bytes. */
static inline status refuse_lfs_pointer(const char *bytes, size_t size, const char *label) {
    static const char start[] = "version https://";
    if (size < strlen(start) || memcmp(bytes, start, strlen(start)) != 0) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: this is a Git LFS pointer, not the file itself. Run `git lfs pull` in its "
                "repository.",
                label);
}

/* Parses a JSON object; release it with json_decref. Every number becomes a real, because
 * transformers writes integers of 31 digits. */
static inline status model_json_parse(json_t **out, const char *text, size_t size,
                                      const char *label) {
    *out = NULL;
    TRY(refuse_lfs_pointer(text, size, label));
    json_error_t error;
    json_t *root = json_loadb(size ? text : "", size, JSON_DECODE_INT_AS_REAL, &error);
    if (!root)
        return fail(STATUS_BAD_INPUT, "%s:%d: not valid JSON: %s.", label, error.line, error.text);
    if (json_is_object(root)) {
        *out = root;
        return OK;
    }
    json_decref(root);
    return fail(STATUS_BAD_INPUT, "%s: expected a JSON object, in braces.", label);
}

/* The same from a file of at most `limit` bytes. */
static inline status model_json_read(json_t **out, const char *path, size_t limit) {
    *out = NULL;
    AUTO(buffer_free) struct buffer text = {0};
    TRY(file_read(&text, path, limit));
    return model_json_parse(out, text.bytes, text.size, path);
}

/* The value of a whole number from 0 to `most`, or -1 for anything else, NULL included. */
static inline int64_t model_json_whole(const json_t *value, int64_t most) {
    const double number = json_is_number(value) ? json_number_value(value) : -1;
    return number >= 0 && number <= (double)most && floor(number) == number ? (int64_t)number : -1;
}

/* The member `key` if it is a string, else "". `object` may be NULL. */
static inline const char *model_json_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* Appends an object and a line end, and releases it. Reals are exact, and short if they can be. */
static inline void model_json_write(struct buffer *text, json_t *root) {
    AUTO_FREE char *brief = json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_auto_t *read_back = json_loads(brief, 0, NULL);
    AUTO_FREE char *dump = json_equal(root, read_back) ? NULL : json_dumps(root, JSON_INDENT(2));
    buffer_printf(text, "%s\n", dump ? dump : brief);
    json_decref(root);
}
