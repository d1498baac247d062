#include "embed/vector_file.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/large_file.h"
#include "base/memory.h"
#include "io/tensors/tensor_file.h"

#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

/* The second is a dataset's header and its entries in the root's two indexes, generously. */
enum { PENDING_BYTES = 256 << 10, DATASET_BYTES = 400, HEAD_BYTES = 8192 };

bool vector_format_of(enum vector_format *out, const char *path) {
    static const struct {
        const char *extension;
        enum vector_format format;
    } formats[] = {{".npy", VECTORS_NPY},
                   {".h5", VECTORS_HDF5},
                   {".hdf5", VECTORS_HDF5},
                   {".safetensors", VECTORS_SAFETENSORS}};
    const char *dot = strrchr(path_name(path), '.');
    for (size_t i = 0; dot && i < COUNT_OF(formats); i++) {
        *out = formats[i].format;
        if (strcasecmp(dot, formats[i].extension) == 0) return true;
    }
    return false;
}

static bool holds_other_tensors(const char *path) {
    struct tensor_file *file = NULL;
    const bool holds = tensor_file_open(&file, path).code == STATUS_OK &&
                       !tensor_file_find(file, array_name(ARRAY_VECTORS));
    tensor_file_close(file);
    return holds;
}

status vector_file_check(const char *path, enum dtype type) {
    enum vector_format format;
    if (!vector_format_of(&format, path))
        return fail(STATUS_BAD_INPUT,
                    "embed cannot write %s. End predict.output in .npy, .h5 or .safetensors.",
                    path);
    if (format == VECTORS_NPY && type == DTYPE_BF16)
        return fail(STATUS_BAD_INPUT, "NumPy has no bf16. End predict.output in .safetensors, or "
                                      "choose another embed.dtype.");
    struct stat info;
    if (format == VECTORS_NPY || stat(path, &info) != 0 || !S_ISREG(info.st_mode)) return OK;
    if (!(format == VECTORS_HDF5 ? hdf5_is_checkpoint(path) : holds_other_tensors(path))) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s holds a model's tensors, which embed does not replace. Name another file.",
                path);
}

/* Of so many vectors, or of one with no dimension for their number. */
static struct array vectors_of(struct vector_shape shape, const int64_t *counts, int dimensions) {
    struct array array = {ARRAY_VECTORS, dimensions + 1, .type = shape.type,
                          .element_bytes = (int64_t)dtype_size(shape.type)};
    memcpy(array.shape, counts, (size_t)dimensions * sizeof *counts);
    array.shape[dimensions] = shape.width;
    return array;
}

static void describe_arrays(struct array *arrays, struct vector_shape shape) {
    const int64_t padded[] = {shape.rows, shape.padded_length};
    for (enum array_role role = 0; role < ARRAY_COUNT; role++)
        arrays[role] = (struct array){.role = role};
    arrays[ARRAY_VECTORS] =
        shape.padded_length ? vectors_of(shape, padded, 2) : vectors_of(shape, &shape.vectors, 1);
    if (shape.is_by_key) return;
    if (shape.is_ragged)
        arrays[ARRAY_OFFSETS] =
            (struct array){ARRAY_OFFSETS, 1, {shape.rows + 1}, .element_bytes = sizeof(int64_t)};
    if (shape.padded_length)
        arrays[ARRAY_MASK] =
            (struct array){ARRAY_MASK, 2, {padded[0], padded[1]}, .element_bytes = 1};
    if (shape.key_bytes)
        arrays[ARRAY_KEYS] =
            (struct array){ARRAY_KEYS, 1, {shape.rows}, .element_bytes = shape.key_bytes};
}

static int64_t data_bytes(const struct array *arrays) {
    int64_t bytes = 0;
    for (const struct array *a = arrays; a < arrays + ARRAY_COUNT; a++) bytes += array_bytes(a);
    return bytes;
}

int64_t vector_file_bytes(struct vector_shape shape) {
    struct array arrays[ARRAY_COUNT];
    describe_arrays(arrays, shape);
    return data_bytes(arrays) +
           (shape.is_by_key ? shape.rows * DATASET_BYTES + shape.all_key_bytes : 0);
}

/* "vectors.npy" has "vectors.offsets.npy" beside it. */
static char *companion_path(const char *path, enum array_role role) {
    const size_t stem = strlen(path) - (string_ends_with(path, ".npy") ? strlen(".npy") : 0);
    return string_format("%.*s.%s.npy", (int)stem, path, array_name(role));
}

/* Takes the space now, so that a full disk is found before any work. */
static status reserve(const char *path, const struct buffer *header, int64_t bytes) {
    unlink(path);
    AUTO_CLOSE int descriptor = -1;
    TRY(large_file_create(&descriptor, path, (int64_t)header->size + bytes, 1, path));
    return file_write_at(descriptor, header->bytes, header->size, 0, path);
}

static status create_npy(struct array *arrays) {
    for (struct array *a = arrays; a < arrays + ARRAY_COUNT; a++) {
        if (!a->dimensions) continue;
        AUTO(buffer_free) struct buffer header = {0};
        npy_header(&header, a);
        a->offset = (int64_t)header.size;
        TRY(reserve(a->path, &header, array_bytes(a)));
    }
    return OK;
}

static status create_safetensors(struct array *arrays, const char *path,
                                 const struct json_t *notes) {
    AUTO(buffer_free) struct buffer header = {0};
    safetensors_header(&header, arrays, notes);
    int64_t offset = (int64_t)header.size;
    for (struct array *a = arrays; a < arrays + ARRAY_COUNT; offset += array_bytes(a++))
        a->offset = offset;
    return reserve(path, &header, data_bytes(arrays));
}

/* HDF5 does not survive a full disk, so the space is tried first. */
static status create_hdf5(struct vector_file *file, const char *path, const struct json_t *notes) {
    TRY(reserve(path, &(struct buffer){0}, HEAD_BYTES + vector_file_bytes(file->shape)));
    TRY(hdf5_layout_create(&file->hdf5, path, data_bytes(file->arrays), notes));
    for (struct array *a = file->arrays; a < file->arrays + ARRAY_COUNT; a++)
        if (a->dimensions && !file->shape.is_by_key)
            TRY(hdf5_layout_add(file->hdf5, array_name(a->role), a, &a->offset));
    return OK;
}

status vector_file_create(struct vector_file *file, const char *path, struct vector_shape shape,
                          const struct json_t *notes) {
    const enum vector_format format = shape.format;
    *file = (struct vector_file){.shape = shape};
    struct array *arrays = file->arrays;
    describe_arrays(arrays, shape);
    for (struct array *a = arrays; a < arrays + ARRAY_COUNT; a++)
        a->path = format == VECTORS_NPY && a->role != ARRAY_VECTORS ? companion_path(path, a->role)
                                                                    : string_copy(path);
    if (arrays[ARRAY_OFFSETS].dimensions)
        buffer_append(&arrays[ARRAY_OFFSETS].pending, &file->vectors, sizeof file->vectors);
    if (format == VECTORS_NPY) return create_npy(arrays);
    return format == VECTORS_HDF5 ? create_hdf5(file, arrays[ARRAY_VECTORS].path, notes)
                                  : create_safetensors(arrays, path, notes);
}

bool vector_file_lists_rows(struct vector_shape shape) {
    return shape.is_ragged || shape.padded_length || shape.key_bytes;
}

static status flush(struct array *array, bool syncs) {
    AUTO_CLOSE const int descriptor = open(array->path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0) return fail_errno("%s: cannot write it", array->path);
    TRY(file_write_at(descriptor, array->pending.bytes, array->pending.size, array->offset,
                      array->path));
    array->offset += (int64_t)array->pending.size;
    buffer_clear(&array->pending);
    return syncs && fsync(descriptor) != 0 ? fail_errno("%s: cannot write it", array->path) : OK;
}

static void append_repeated(struct buffer *buffer, char byte, int64_t count) {
    for (int64_t i = 0; i < count; i++) buffer_append(buffer, &byte, 1);
}

static status add_dataset(struct vector_file *file, const char *key, int64_t tokens) {
    const struct array dataset = vectors_of(file->shape, &tokens, file->shape.is_ragged);
    int64_t offset, *first = &file->arrays[ARRAY_VECTORS].offset;
    TRY(hdf5_layout_add(file->hdf5, key, &dataset, &offset));
    if (!*first) *first = offset;
    return OK;
}

status vector_file_add_row(struct vector_file *file, const char *key, int32_t tokens) {
    const struct vector_shape shape = file->shape;
    struct array *arrays = file->arrays;
    if (shape.is_by_key) return add_dataset(file, key, tokens);
    file->vectors += tokens;
    if (shape.is_ragged)
        buffer_append(&arrays[ARRAY_OFFSETS].pending, &file->vectors, sizeof file->vectors);
    if (shape.padded_length) {
        append_repeated(&arrays[ARRAY_MASK].pending, 1, tokens);
        append_repeated(&arrays[ARRAY_MASK].pending, 0, shape.padded_length - tokens);
    }
    if (shape.key_bytes) {
        buffer_append(&arrays[ARRAY_KEYS].pending, key, strlen(key));
        append_repeated(&arrays[ARRAY_KEYS].pending, 0, shape.key_bytes - (int64_t)strlen(key));
    }
    for (struct array *a = arrays; a < arrays + ARRAY_COUNT; a++)
        if (a->pending.size >= PENDING_BYTES) TRY(flush(a, false));
    return OK;
}

status vector_file_finish(struct vector_file *file, int64_t *first_byte) {
    const status closed = hdf5_layout_close(file->hdf5);
    file->hdf5 = NULL;
    TRY(closed);
    *first_byte = file->arrays[ARRAY_VECTORS].offset;
    for (struct array *a = file->arrays; a < file->arrays + ARRAY_COUNT; a++)
        if (a->dimensions) TRY(flush(a, true));
    return OK;
}

void vector_file_close(struct vector_file *file) {
    hdf5_layout_close(file->hdf5);
    for (struct array *a = file->arrays; a < file->arrays + ARRAY_COUNT; a++) {
        free(a->path);
        buffer_free(&a->pending);
    }
}

void vector_file_list_companions(struct string_list *names, const char *path,
                                 struct vector_shape shape) {
    struct array arrays[ARRAY_COUNT];
    describe_arrays(arrays, shape);
    for (enum array_role role = 0; role < ARRAY_COUNT && shape.format == VECTORS_NPY; role++) {
        AUTO_FREE char *name = companion_path(path_name(path), role);
        if (arrays[role].dimensions && role != ARRAY_VECTORS) string_list_add(names, name);
    }
}

void vector_file_remove_stale_companions(const char *path, const struct string_list *names) {
    for (enum array_role role = 0; role < ARRAY_COUNT && string_ends_with(path, ".npy"); role++) {
        AUTO_FREE char *companion = companion_path(path, role);
        if (role != ARRAY_VECTORS && !string_list_has(names, path_name(companion)))
            unlink(companion);
    }
}
