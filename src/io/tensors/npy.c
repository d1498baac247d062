/* A .npy file has a magic string, a version, a length, a header in Python's syntax, and the data:
 *   {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), } */
#include "io/tensors/tensor_file.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER_LIMIT = 1 << 20, VERSION_AT = 6, LENGTH_AT = 8 };

static const char *const type_names[] = {
    [DTYPE_F32] = "f4", [DTYPE_F64] = "f8", [DTYPE_F16] = "f2"};

static const char *skip_spaces(const char *text) { return text + strspn(text, " \t"); }

/* The text from the value of `key` on, or "". */
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key);
    const char *colon = at ? strchr(at, ':') : NULL;
    return colon ? skip_spaces(colon + 1) : "";
}

static bool parse_shape(struct stored_tensor *stored, const char *text) {
    if (*text != '(') return false;
    for (text = skip_spaces(text + 1); *text != ')'; text = skip_spaces(text + (*text == ','))) {
        if (!isdigit((unsigned char)*text) || stored->dimensions == STORED_MOST_DIMENSIONS)
            return false;
        char *end;
        stored->shape[stored->dimensions++] = strtoll(text, &end, 10);
        text = skip_spaces(end + (*end == 'L')); /* As Python 2 wrote them. */
    }
    return stored_count(stored) >= 0;
}

static status parse_header(struct stored_tensor *stored, const char *header) {
    const char *path = stored->storage->path;
    const char *type = value_of(header, "descr"), *order = value_of(header, "fortran_order");
    const bool is_column_major = string_starts_with(order, "True");
    if (!type[0] || !(is_column_major || string_starts_with(order, "False")) ||
        !parse_shape(stored, value_of(header, "shape")))
        return fail(STATUS_BAD_INPUT, "%s: its header is damaged. " STORED_REMEDY, path);
    char name[16] = "records";
    if (sscanf(type, "%*1['\"]%15[<>|=a-zA-Z0-9]", name) == 1 && strchr("<>", name[0]))
        stored_set_type(stored, name + 1, type_names, COUNT_OF(type_names));
    if (!stored->is_readable)
        return fail(STATUS_BAD_INPUT,
                    "%s: the array's type is %s, and only float16, float32 and float64 can be "
                    "read. Save array.astype(\"float32\") instead.",
                    path, name);
    stored->is_big_endian = name[0] == '>';
    stored_pack(stored, is_column_major);
    return OK;
}

static status find_header(struct range *header, const struct tensor_file *file) {
    const char *path = file->storage.path;
    char start[LENGTH_AT] = {0};
    TRY(tensor_file_read(file, start, (size_t)min_of(file->size, sizeof start), 0));
    if (memcmp(start, "\x93NUMPY", VERSION_AT) != 0)
        return fail(STATUS_BAD_INPUT, "%s: not a .npy file. Write one array with numpy.save%s.",
                    path, memcmp(start, "PK", 2) == 0 ? ", not numpy.savez or torch.save" : "");
    const int version = start[VERSION_AT], length_bytes = version == 1 ? 2 : 4;
    if (version < 1 || version > 3)
        return fail(STATUS_BAD_INPUT, "%s: only versions 1 to 3 of .npy can be read, not %d.", path,
                    version);
    *header = (struct range){LENGTH_AT + length_bytes, 0};
    TRY(tensor_file_read(file, &header->count, (size_t)length_bytes, LENGTH_AT));
    if (header->count <= HEADER_LIMIT) return OK;
    return fail(STATUS_BAD_INPUT, "%s: its header is damaged. " STORED_REMEDY, path);
}

static status list_array(struct tensor_file *file) {
    struct range header = {0};
    TRY(find_header(&header, file));
    struct stored_tensor *stored = tensor_file_add(file, path_name(file->storage.path));
    stored->offset = header.first + header.count;
    AUTO_FREE char *text = memory_new((size_t)header.count + 1, 1);
    TRY(tensor_file_read(file, text, (size_t)header.count, header.first));
    TRY(parse_header(stored, text));
    return tensor_file_require_size(file, stored->offset + stored->size);
}

status npy_open(struct tensor_file **out, const char *path) {
    return tensor_file_open_with(out, path, list_array);
}
