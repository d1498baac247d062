#include "io/tensors/safetensors.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"

#include <stdlib.h>

enum { LENGTH_BYTES = 8, HEADER_LIMIT = 100 << 20 };

static const char *const type_names[] = {
    [DTYPE_F32] = "F32", [DTYPE_F64] = "F64", [DTYPE_BF16] = "BF16", [DTYPE_F16] = "F16"};

/* Returns what is wrong with the entry, or NULL. */
static const char *parse_entry(struct stored_tensor *stored, const json_t *entry,
                               int64_t data_start) {
    stored_set_type(stored, model_json_text(entry, "dtype"), type_names, COUNT_OF(type_names));
    if (!stored->type_name[0]) return "has no type";
    if (!stored_parse_shape(stored, json_object_get(entry, "shape"))) return "has no valid shape";
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const int64_t begin = model_json_whole(json_array_get(offsets, 0), STORED_MOST);
    const int64_t end = model_json_whole(json_array_get(offsets, 1), STORED_MOST);
    if (json_array_size(offsets) != 2 || begin < 0 || end < begin) return "has no valid offsets";
    if (stored->is_readable && stored->size != end - begin)
        return "has a size that disagrees with its shape";
    stored->offset = data_start + begin;
    stored->size = end - begin;
    return NULL;
}

static int compare_places(const void *left, const void *right) {
    const struct stored_tensor *a = left, *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

static status check_layout(struct tensor_file *file, int64_t data_start) {
    if (file->count) qsort(file->tensors, file->count, sizeof *file->tensors, compare_places);
    int64_t end = data_start;
    for (size_t i = 0; i < file->count; end += file->tensors[i++].size)
        if (file->tensors[i].offset != end)
            return fail(STATUS_BAD_INPUT,
                        "%s: the tensor %s overlaps another or follows a gap. " STORED_REMEDY,
                        file->storage.path, file->tensors[i].name);
    return tensor_file_require_size(file, end);
}

static status read_header_length(uint64_t *length, const struct tensor_file *file) {
    char start[LENGTH_BYTES + 1];
    TRY(tensor_file_read(file, start, sizeof start, 0));
    memcpy(length, start, LENGTH_BYTES);
    if (*length > HEADER_LIMIT || start[LENGTH_BYTES] != '{')
        return fail(STATUS_BAD_INPUT, "%s: not a safetensors file. " STORED_REMEDY,
                    file->storage.path);
    if ((int64_t)*length > file->size - LENGTH_BYTES)
        return fail(STATUS_BAD_INPUT,
                    "%s: the file is cut short, inside its header. " STORED_REMEDY,
                    file->storage.path);
    return OK;
}

status safetensors_list(struct tensor_file *file) {
    uint64_t length;
    TRY(read_header_length(&length, file));
    const int64_t data_start = LENGTH_BYTES + (int64_t)length;
    AUTO_FREE char *text = memory_new(length, 1);
    json_auto_t *root = NULL;
    TRY(tensor_file_read(file, text, length, LENGTH_BYTES));
    TRY(model_json_parse(&root, text, length, file->storage.path));
    const char *name;
    const json_t *entry;
    json_object_foreach(root, name, entry) {
        if (strcmp(name, "__metadata__") == 0) continue;
        const char *fault = parse_entry(tensor_file_add(file, name), entry, data_start);
        if (fault)
            return fail(STATUS_BAD_INPUT, "%s: the tensor %s %s. " STORED_REMEDY,
                        file->storage.path, name, fault);
    }
    return check_layout(file, data_start);
}

static json_t *entry_of(const struct stored_tensor *stored) {
    json_t *shape = json_array();
    for (int i = 0; i < stored->dimensions; i++)
        json_array_append_new(shape, json_integer(stored->shape[i]));
    return json_pack("{ss so s[II]}", "dtype", type_names[stored->type], "shape", shape,
                     "data_offsets", (json_int_t)stored->offset,
                     (json_int_t)stored->offset + stored->size);
}

int64_t safetensors_write_header(struct buffer *header, struct stored_tensor *tensors,
                                 size_t count) {
    json_auto_t *root = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    int64_t data_size = 0;
    for (size_t i = 0; i < count; data_size += tensors[i++].size) {
        tensors[i].offset = data_size;
        stored_pack(&tensors[i], false);
        json_object_set_new(root, tensors[i].name, entry_of(&tensors[i]));
    }
    AUTO_FREE char *text = json_dumps(root, JSON_COMPACT);
    /* Readers map the data, so spaces align it. */
    const int64_t length = divide_up((int64_t)strlen(text), 8) * 8;
    buffer_append(header, &length, LENGTH_BYTES);
    buffer_printf(header, "%-*s", (int)length, text);
    for (size_t i = 0; i < count; i++) tensors[i].offset += LENGTH_BYTES + length;
    return LENGTH_BYTES + length + data_size;
}
