/* headers.c: the headers of .npy and safetensors files. */
#include "embed/arrays.h"

#include "base/auto.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

void npy_header(struct buffer *header, const struct array *array) {
    static const char magic[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0};
    static const char *const kinds[] = {
        [ARRAY_OFFSETS] = "<i", [ARRAY_VECTORS] = "<f", [ARRAY_MASK] = "|u", [ARRAY_KEYS] = "|S"};
    enum { ALIGNMENT = 64, BEFORE_TEXT = sizeof magic + sizeof(uint16_t) };
    AUTO(buffer_free) struct buffer text = {0};
    buffer_printf(&text, "{'descr': '%s%" PRId64 "', 'fortran_order': False, 'shape': (",
                  kinds[array->role], array->element_bytes);
    for (int i = 0; i < array->dimensions; i++)
        buffer_printf(&text, "%" PRId64 ", ", array->shape[i]);
    buffer_printf(&text, ")}");
    const uint16_t length =
        (uint16_t)(round_up(BEFORE_TEXT + (int64_t)text.size + 1, ALIGNMENT) - BEFORE_TEXT);
    buffer_append(header, magic, sizeof magic);
    buffer_append(header, &length, sizeof length);
    buffer_printf(header, "%-*s\n", length - 1, text.bytes);
}

/* The format has no strings, so a key is a row of bytes. */
static json_t *safetensors_entry(const struct array *array, json_int_t offset) {
    static const char *const reals[] = {
        [DTYPE_F32] = "F32", [DTYPE_F64] = "F64", [DTYPE_BF16] = "BF16", [DTYPE_F16] = "F16"};
    const char *type = array->role == ARRAY_VECTORS   ? reals[array->type]
                       : array->role == ARRAY_OFFSETS ? "I64"
                                                      : "U8";
    json_t *shape = json_array();
    for (int i = 0; i < array->dimensions; i++)
        json_array_append_new(shape, json_integer(array->shape[i]));
    if (array->role == ARRAY_KEYS) json_array_append_new(shape, json_integer(array->element_bytes));
    return json_pack("{ss so s[II]}", "dtype", type, "shape", shape, "data_offsets", offset,
                     offset + array_bytes(array));
}

void safetensors_header(struct buffer *header, const struct array *arrays, const json_t *notes) {
    json_auto_t *root = json_pack("{so}", "__metadata__", json_deep_copy(notes));
    int64_t offset = 0;
    for (const struct array *a = arrays; a < arrays + ARRAY_COUNT; offset += array_bytes(a++))
        if (a->dimensions)
            json_object_set_new(root, array_name(a->role), safetensors_entry(a, offset));
    AUTO_FREE char *text = json_dumps(root, JSON_COMPACT);
    const int64_t length = round_up((int64_t)strlen(text), sizeof length);
    buffer_append(header, &length, sizeof length);
    buffer_printf(header, "%-*s", (int)length, text);
}
