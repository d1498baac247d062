#include "io/tensors/flax_file.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "io/tensors/msgpack.h"
#include "io/tensors/zarr.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *const type_names[] = {[DTYPE_F32] = "float32",
                                         [DTYPE_F64] = "float64",
                                         [DTYPE_BF16] = "bfloat16",
                                         [DTYPE_F16] = "float16"};

/* The storage of an array that flax cut up, as it does those over 1 GiB. */
struct pieces {
    struct storage storage;
    struct storage *file;
    struct pieces *next;
    size_t count;
    struct range bytes[];
};

static status read_pieces(struct storage *storage, void *bytes, size_t size, int64_t offset) {
    const struct pieces *pieces = (struct pieces *)storage;
    int64_t start = 0;
    for (size_t i = 0; i < pieces->count; start += pieces->bytes[i++].count) {
        const int64_t first = max_of(offset, start);
        const int64_t end = min_of(offset + (int64_t)size, start + pieces->bytes[i].count);
        if (first < end)
            TRY(pieces->file->read(pieces->file, (char *)bytes + (first - offset),
                                   (size_t)(end - first), pieces->bytes[i].first + first - start));
    }
    return OK;
}

static status refuse_array(const struct flax_file *file, const char *name) {
    return fail(STATUS_BAD_INPUT, "%s: the array %s is damaged. " STORED_REMEDY,
                file->arrays->storage.path, name);
}

/* The leaf refers to more msgpack: [shape, type, bytes]. */
static status describe_inline(struct stored_tensor *stored, const struct flax_file *file,
                              const json_t *leaf) {
    struct range bytes;
    if (!msgpack_reference(&bytes, leaf, file->arrays)) return refuse_array(file, stored->name);
    json_auto_t *parts = NULL;
    TRY(msgpack_read(&parts, file->arrays, bytes));
    const char *type = json_string_value(json_array_get(parts, 1));
    stored_set_type(stored, type ? type : "", type_names, COUNT_OF(type_names));
    const bool is_valid = type && stored_parse_shape(stored, json_array_get(parts, 0)) &&
                          msgpack_reference(&bytes, json_array_get(parts, 2), file->arrays) &&
                          (!stored->is_readable || stored->size == bytes.count);
    stored->offset = bytes.first;
    stored->size = bytes.count;
    return is_valid ? OK : refuse_array(file, stored->name);
}

/* flax writes a list as a map with the keys "0", "1" and so on. */
static json_t *numbered(const json_t *map, size_t index) {
    char key[24];
    snprintf(key, sizeof key, "%zu", index);
    return json_object_get(map, key);
}

static bool parse_numbered_shape(struct stored_tensor *stored, const json_t *map) {
    json_auto_t *shape = json_array();
    for (size_t i = 0; numbered(map, i); i++) json_array_append(shape, numbered(map, i));
    return stored_parse_shape(stored, shape);
}

static status describe_pieces(struct stored_tensor *stored, struct flax_file *file,
                              const json_t *leaf) {
    const json_t *list = json_object_get(leaf, "chunks");
    const size_t count = json_object_size(list);
    struct pieces *pieces = memory_new(1, sizeof *pieces + count * sizeof(struct range));
    *pieces =
        (struct pieces){{stored->storage->path, read_pieces}, stored->storage, file->pieces, count};
    file->pieces = pieces;
    stored->storage = &pieces->storage;
    int64_t size = 0;
    for (size_t i = 0; i < count; size += pieces->bytes[i++].count) {
        struct stored_tensor piece = {.name = stored->name};
        TRY(describe_inline(&piece, file, numbered(list, i)));
        if (i == 0) stored_set_type(stored, piece.type_name, type_names, COUNT_OF(type_names));
        if (strcmp(piece.type_name, stored->type_name) != 0)
            return refuse_array(file, stored->name);
        pieces->bytes[i] = (struct range){piece.offset, piece.size};
    }
    const bool is_valid = parse_numbered_shape(stored, json_object_get(leaf, "shape")) &&
                          (!stored->is_readable || stored->size == size);
    return is_valid ? OK : refuse_array(file, stored->name);
}

/* The leaf is a specification for tensorstore, whose older versions had the path at the top. */
static status describe_zarr(struct stored_tensor *stored, struct flax_file *file,
                            const json_t *leaf) {
    const char *name = model_json_text(json_object_get(leaf, "kvstore"), "path");
    if (!name[0]) name = model_json_text(leaf, "path");
    const size_t length = strcspn(name, "/");
    if (length == 0 || name[0] == '.' || strlen(name + length) > 1)
        return fail(STATUS_BAD_INPUT, "%s: the array %s is not in a folder beside this file.",
                    file->arrays->storage.path, stored->name);
    AUTO_FREE char *parent = path_parent(file->arrays->storage.path);
    AUTO_FREE char *folder = string_format("%s/%.*s", parent, (int)length, name);
    return zarr_open(stored, file->zarrs, folder);
}

static status add_arrays(struct flax_file *file, json_t *tree, const char *name) {
    struct range bytes;
    if (msgpack_reference(&bytes, tree, file->arrays))
        return describe_inline(tensor_file_add(file->arrays, name), file, tree);
    if (json_object_get(tree, "__msgpack_chunked_array__"))
        return describe_pieces(tensor_file_add(file->arrays, name), file, tree);
    if (json_object_get(tree, "kvstore"))
        return describe_zarr(tensor_file_add(file->arrays, name), file, tree);
    const char *key;
    json_t *branch;
    json_object_foreach(tree, key, branch) {
        AUTO_FREE char *longer = string_format("%.200s%s%.200s", name, name[0] ? "/" : "", key);
        TRY(add_arrays(file, branch, longer));
    }
    return OK;
}

bool flax_file_is_likely(const char *path) {
    AUTO_CLOSE const int descriptor =
        open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not hang. */
    if (descriptor < 0) return false;
    uint8_t start[2];
    const bool has_start = pread(descriptor, start, sizeof start, 0) == sizeof start;
    return has_start && start[0] > 0x80 && start[0] < 0x90 && start[1] > 0xa0 && start[1] < 0xc0;
}

static status check_start(struct tensor_file *file) {
    if (flax_file_is_likely(file->storage.path)) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: not a T5X checkpoint, which is in msgpack. TensorFlow's cannot be read.",
                file->storage.path);
}

status flax_file_open_part(struct flax_file *out, const char *path) {
    *out = (struct flax_file){.zarrs = zarr_set_create()};
    TRY(tensor_file_open_with(&out->arrays, path, check_start));
    json_auto_t *root = NULL;
    TRY(msgpack_read(&root, out->arrays, (struct range){0, out->arrays->size}));
    const json_t *optimizer = json_object_get(root, "optimizer");
    return add_arrays(out, json_object_get(optimizer ? optimizer : root, "target"), "");
}

status flax_file_require_arrays(const struct flax_file *file, const char *path) {
    if (file->arrays->count) return OK;
    return fail(STATUS_BAD_INPUT, "%s: not a T5X checkpoint: it has no arrays under \"target\".",
                path);
}

status flax_file_open(struct flax_file *out, const char *path) {
    TRY(flax_file_open_part(out, path));
    return flax_file_require_arrays(out, path);
}

void flax_file_close(struct flax_file *file) {
    for (struct pieces *pieces = file->pieces, *next; pieces; pieces = next) {
        next = pieces->next;
        free(pieces);
    }
    zarr_set_destroy(file->zarrs);
    tensor_file_close(file->arrays);
}
