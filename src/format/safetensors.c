#include "format/safetensors.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/model_json.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LENGTH_BYTES = 8,
    HEADER_LIMIT = 100 << 20,
    STAGING_BYTES = 1 << 20,
    LARGEST_GAP_READ = 8 << 10, /* Copying this much costs about as much as another call. */
};
static const int64_t most_bytes = (int64_t)1 << 52; /* Whole numbers this large are exact reals. */
static const char remedy[] = "Copy or download it again.";

static const char *const type_names[] = {
    [DTYPE_F32] = "F32", [DTYPE_F64] = "F64", [DTYPE_BF16] = "BF16", [DTYPE_F16] = "F16"};

/* Returns the number of elements, or -1 if `shape` is not one. */
static int64_t parse_shape(struct stored_tensor *stored, const json_t *shape) {
    if (!json_is_array(shape) || json_array_size(shape) > SAFETENSORS_MOST_DIMENSIONS) return -1;
    stored->dimensions = (int)json_array_size(shape);
    int64_t elements = 1;
    for (int i = 0; i < stored->dimensions; i++) {
        stored->shape[i] = model_json_whole(json_array_get(shape, (size_t)i), most_bytes);
        if (stored->shape[i] < 0 || __builtin_mul_overflow(elements, stored->shape[i], &elements))
            return -1;
    }
    return elements <= most_bytes ? elements : -1;
}

/* Returns what is wrong with the entry, or NULL. */
static const char *parse_entry(struct stored_tensor *stored, const json_t *entry,
                               int64_t data_start) {
    snprintf(stored->type_name, sizeof stored->type_name, "%s", model_json_text(entry, "dtype"));
    if (!stored->type_name[0]) return "has no type";
    for (size_t type = 0; type < COUNT_OF(type_names); type++) {
        if (strcmp(stored->type_name, type_names[type]) != 0) continue;
        stored->type = (enum dtype)type;
        stored->is_readable = true;
    }
    const int64_t elements = parse_shape(stored, json_object_get(entry, "shape"));
    if (elements < 0) return "has no valid shape";
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const int64_t begin = model_json_whole(json_array_get(offsets, 0), most_bytes);
    const int64_t end = model_json_whole(json_array_get(offsets, 1), most_bytes);
    if (json_array_size(offsets) != 2 || begin < 0 || end < begin) return "has no valid offsets";
    stored->offset = data_start + begin;
    stored->size = end - begin;
    if (stored->is_readable && stored->size != elements * (int64_t)dtype_size(stored->type))
        return "has a size that disagrees with its shape";
    return NULL;
}

static status parse_entries(struct safetensors *file, json_t *root, int64_t data_start) {
    file->tensors = memory_new(json_object_size(root), sizeof *file->tensors);
    const char *name;
    const json_t *entry;
    json_object_foreach(root, name, entry) {
        if (strcmp(name, "__metadata__") == 0) continue;
        struct stored_tensor *stored = &file->tensors[file->count++];
        *stored = (struct stored_tensor){.name = string_copy(name), .file = file};
        const char *fault = parse_entry(stored, entry, data_start);
        if (fault)
            return fail(STATUS_BAD_INPUT, "%s: the tensor %s %s. %s", file->path, name, fault,
                        remedy);
    }
    return OK;
}

static int compare_places(const void *left, const void *right) {
    const struct stored_tensor *a = left, *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

static status check_layout(struct safetensors *file, int64_t data_start, int64_t file_size) {
    qsort(file->tensors, file->count, sizeof *file->tensors, compare_places);
    int64_t end = data_start;
    for (size_t i = 0; i < file->count; end += file->tensors[i++].size)
        if (file->tensors[i].offset != end)
            return fail(STATUS_BAD_INPUT, "%s: the tensor %s overlaps another or follows a gap. %s",
                        file->path, file->tensors[i].name, remedy);
    if (end == file_size) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: the file is %s: it has %" PRId64 " bytes, and its header describes %" PRId64
                ". %s",
                file->path, file_size < end ? "cut short" : "too long", file_size, end, remedy);
}

static status read_header_length(uint64_t *length, const struct safetensors *file,
                                 int64_t file_size) {
    char start[32] = {0};
    const size_t known = (size_t)min_of(file_size, sizeof start);
    TRY(file_read_at(file->descriptor, start, known, 0, file->path));
    TRY(refuse_lfs_pointer(start, known, file->path));
    memcpy(length, start, LENGTH_BYTES);
    if (file_size > LENGTH_BYTES && (*length > HEADER_LIMIT || start[LENGTH_BYTES] != '{'))
        return fail(STATUS_BAD_INPUT, "%s: not a safetensors file. %s", file->path, remedy);
    if (file_size <= LENGTH_BYTES || (int64_t)*length > file_size - LENGTH_BYTES)
        return fail(STATUS_BAD_INPUT, "%s: the file is cut short, inside its header. %s",
                    file->path, remedy);
    return OK;
}

static status read_header(struct safetensors *file) {
    struct stat info;
    if (file->descriptor < 0 || fstat(file->descriptor, &info) != 0)
        return fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", file->path, strerror(errno));
    if (!S_ISREG(info.st_mode)) return fail(STATUS_BAD_INPUT, "%s: not a plain file.", file->path);
    uint64_t length;
    TRY(read_header_length(&length, file, info.st_size));

    const int64_t data_start = LENGTH_BYTES + (int64_t)length;
    char *text = memory_new(length, 1);
    json_t *root = NULL;
    status result = file_read_at(file->descriptor, text, length, LENGTH_BYTES, file->path);
    if (result.code == STATUS_OK) result = model_json_parse(&root, text, length, file->path);
    if (result.code == STATUS_OK) result = parse_entries(file, root, data_start);
    json_decref(root);
    free(text);
    TRY(result);
    return check_layout(file, data_start, info.st_size);
}

status safetensors_open(struct safetensors **out, const char *path) {
    struct safetensors *file = memory_new(1, sizeof *file);
    file->path = string_copy(path);
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not hang. */
    const status result = read_header(file);
    *out = result.code == STATUS_OK ? file : NULL;
    if (!*out) safetensors_close(file);
    return result;
}

void safetensors_close(struct safetensors *file) {
    if (!file) return;
    if (file->descriptor >= 0) close(file->descriptor);
    for (size_t i = 0; i < file->count; i++) free(file->tensors[i].name);
    free(file->tensors);
    free(file->path);
    free(file);
}

status safetensors_read(tensor host, const struct stored_tensor *stored, struct block block) {
    REQUIRE(stored->is_readable && stored->dimensions > 0 && tensor_is_dense(host));
    REQUIRE(host.rows == block.rows.count && host.cols == block.cols.count);
    if (tensor_is_empty(host)) return OK;
    const struct safetensors *file = stored->file;
    const int64_t each = (int64_t)dtype_size(stored->type);
    const int64_t cols = stored->shape[stored->dimensions - 1], row_bytes = cols * each;
    REQUIRE(block.cols.first + host.cols <= cols);
    REQUIRE((block.rows.first + host.rows) * row_bytes <= stored->size);
    const int64_t start = stored->offset + block.rows.first * row_bytes + block.cols.first * each;
    if (host.type == stored->type && host.cols == cols)
        return file_read_at(file->descriptor, host.data, tensor_bytes(host), start, file->path);

    /* Narrow gaps between the wanted parts of rows are read too, and wide ones are skipped. */
    const int64_t gap = (cols - host.cols) * each;
    const int64_t rows_at_once =
        gap > LARGEST_GAP_READ ? 1 : min_of(host.rows, divide_up(STAGING_BYTES, row_bytes));
    void *staging = memory_new((size_t)(rows_at_once * row_bytes - gap), 1);
    status result = OK;
    for (int64_t row = 0; row < host.rows && result.code == STATUS_OK; row += rows_at_once) {
        const int64_t rows = min_of(rows_at_once, host.rows - row);
        result = file_read_at(file->descriptor, staging, (size_t)(rows * row_bytes - gap),
                              start + row * row_bytes, file->path);
        tensor_convert(tensor_rows(host, row, rows),
                       tensor_cols(tensor_of(staging, stored->type, rows, cols), 0, host.cols));
    }
    free(staging);
    return result;
}

static void write_entry(struct buffer *text, struct stored_tensor *stored, int64_t begin) {
    buffer_printf(text, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", stored->name,
                  type_names[stored->type]);
    stored->offset = begin;
    stored->size = (int64_t)dtype_size(stored->type);
    for (int i = 0; i < stored->dimensions; i++) {
        buffer_printf(text, "%s%" PRId64, i ? "," : "", stored->shape[i]);
        stored->size *= stored->shape[i];
    }
    buffer_printf(text, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", begin,
                  begin + stored->size);
}

int64_t safetensors_write_header(struct buffer *header, struct stored_tensor *tensors,
                                 size_t count) {
    struct buffer text = {0};
    int64_t data_size = 0;
    buffer_printf(&text, "{\"__metadata__\":{\"format\":\"pt\"}");
    for (size_t i = 0; i < count; data_size += tensors[i++].size)
        write_entry(&text, &tensors[i], data_size);
    buffer_printf(&text, "}");
    while (text.size % 8) buffer_printf(&text, " "); /* Readers map the data, so align it. */

    const int64_t length = (int64_t)text.size;
    buffer_append(header, &length, LENGTH_BYTES);
    buffer_append(header, text.bytes, text.size);
    buffer_free(&text);
    for (size_t i = 0; i < count; i++) tensors[i].offset += LENGTH_BYTES + length;
    return LENGTH_BYTES + length + data_size;
}
