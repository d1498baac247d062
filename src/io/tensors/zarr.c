#include "io/tensors/zarr.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "io/decompress.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    DESCRIPTION_LIMIT = 1 << 20,
    CACHE_BYTES = 512 << 20, /* T5X's chunks have up to 64 MiB, and a block may cross several. */
    CACHE_CHUNKS = 1024,
    DECOMPRESSED_AT_ONCE = 1 << 20,
};

static const int64_t chunk_limit = (int64_t)4 << 30;

static const char *const type_names[] = {
    [DTYPE_F32] = "<f4", [DTYPE_F64] = "<f8", [DTYPE_BF16] = "bfloat16", [DTYPE_F16] = "<f2"};

/* As a storage, it is the bytes of the whole array in C order. */
struct array {
    struct storage storage;
    struct zarr_set *set;
    struct array *next;
    struct stored_tensor whole, chunk; /* Only their types and shapes. */
    char separator;
    const struct ocdbt *store; /* NULL for a folder. */
    bool is_compressed, has_fill;
    _Alignas(double) char fill[sizeof(double)]; /* The element of a missing chunk. */
};

struct chunk {
    const struct array *array;
    int64_t number; /* In C order. */
    char *bytes;    /* NULL if it is missing. */
};

struct zarr_set {
    struct array *arrays;
    struct chunk cached[CACHE_CHUNKS]; /* The last used comes first. */
    int cached_count;
    int64_t cached_bytes;
    struct ocdbt *store;
};

struct zarr_set *zarr_set_create(void) {
    return memory_new(1, sizeof(struct zarr_set));
}

static void drop_oldest(struct zarr_set *set) {
    const struct chunk *oldest = &set->cached[--set->cached_count];
    set->cached_bytes -= oldest->array->chunk.size;
    free(oldest->bytes);
}

void zarr_set_destroy(struct zarr_set *set) {
    if (!set) return;
    while (set->cached_count) drop_oldest(set);
    for (struct array *array = set->arrays, *next; array; array = next) {
        next = array->next;
        free(array->storage.path);
        free(array);
    }
    if (set->store) ocdbt_close(set->store);
    free(set->store);
    free(set);
}

struct ocdbt *zarr_set_use_store(struct zarr_set *set) {
    return set->store = memory_new(1, sizeof *set->store);
}

/* ---- Chunks ---- */

static int64_t chunks_along(const struct array *array, int axis) {
    return divide_up(array->whole.shape[axis], array->chunk.shape[axis]);
}

/* The chunks that share their places along the axes before `axis`. */
static int64_t chunks_from(const struct array *array, int axis) {
    int64_t count = 1;
    for (; axis < array->whole.dimensions; axis++) count *= chunks_along(array, axis);
    return count;
}

static char *chunk_path(const struct array *array, int64_t number) {
    struct buffer path = {0};
    buffer_printf(&path, "%s%s", array->storage.path, array->whole.dimensions ? "" : "/0");
    for (int axis = 0; axis < array->whole.dimensions; axis++)
        buffer_printf(&path, "%c%" PRId64, axis ? array->separator : '/',
                      number / chunks_from(array, axis + 1) % chunks_along(array, axis));
    return path.bytes;
}

/* `path` is in the array's folder. NULL if its store has no such key. */
static const struct extent *find_in_store(const struct array *array, const char *path) {
    return ocdbt_find(array->store, path + (path_name(array->storage.path) - array->storage.path));
}

static bool holds(const struct array *array, const char *path) {
    return array->store ? find_in_store(array, path) != NULL : path_exists(path);
}

/* Stops soon after `most` bytes, and takes memory only for those that come. */
static status decompress(struct buffer *contents, const char *path, size_t most) {
    struct decompressor *decompressor = decompressor_open(path);
    const char *damage = NULL;
    const size_t at_once = (size_t)min_of(DECOMPRESSED_AT_ONCE, (int64_t)most + 1);
    AUTO_FREE char *block = memory_new(at_once, 1);
    for (size_t got = at_once; got == at_once && !damage && contents->size <= most;) {
        damage = decompressor_read(decompressor, block, at_once, &got);
        buffer_append(contents, block, got);
    }
    decompressor_close(decompressor);
    if (!damage) return OK;
    return fail(STATUS_BAD_INPUT, "%s: this chunk is damaged: %s. " STORED_REMEDY, path, damage);
}

static status read_chunk(struct buffer *contents, const struct array *array, const char *path) {
    const size_t size = (size_t)array->chunk.size;
    if (array->store)
        return extent_read(contents, *find_in_store(array, path), array->is_compressed, size);
    return array->is_compressed ? decompress(contents, path, size)
                                : file_read(contents, path, size);
}

static status load_chunk(char **bytes, const struct array *array, const char *path) {
    if (array->has_fill && !holds(array, path)) return OK;
    const size_t size = (size_t)array->chunk.size;
    struct buffer contents = {0};
    status result = read_chunk(&contents, array, path);
    if (result.code == STATUS_OK && contents.size != size)
        result = refuse_lfs_pointer(contents.bytes, contents.size, path);
    if (result.code == STATUS_OK && contents.size != size)
        result = fail(STATUS_BAD_INPUT, "%s: this chunk does not have %zu bytes. " STORED_REMEDY,
                      path, size);
    if (result.code != STATUS_OK) buffer_free(&contents);
    *bytes = contents.bytes;
    return result;
}

/* A matrix is read once, from end to end. Only arrays that stack layers or experts are returned to.
 */
static void drop_finished_matrices(struct zarr_set *set, const struct array *current) {
    int kept = 0;
    for (int i = 0; i < set->cached_count; i++) {
        const struct chunk chunk = set->cached[i];
        if (chunk.array == current || chunk.array->whole.dimensions > 2) {
            set->cached[kept++] = chunk;
            continue;
        }
        set->cached_bytes -= chunk.array->chunk.size;
        free(chunk.bytes);
    }
    set->cached_count = kept;
}

/* Puts the chunk first in the cache. */
static status use_chunk(const struct array *array, int64_t number) {
    struct zarr_set *set = array->set;
    int place = 0;
    while (place < set->cached_count &&
           (set->cached[place].array != array || set->cached[place].number != number))
        place++;
    if (place == set->cached_count) {
        drop_finished_matrices(set, array);
        while (set->cached_count == CACHE_CHUNKS ||
               (set->cached_count && set->cached_bytes + array->chunk.size > CACHE_BYTES))
            drop_oldest(set);
        struct chunk loaded = {array, number, NULL};
        AUTO_FREE char *path = chunk_path(array, number);
        TRY(load_chunk(&loaded.bytes, array, path));
        set->cached[place = set->cached_count++] = loaded;
        set->cached_bytes += array->chunk.size;
    }
    const struct chunk used = set->cached[place];
    memmove(set->cached + 1, set->cached, (size_t)place * sizeof used);
    set->cached[0] = used;
    return OK;
}

/* Elements that follow each other both in the array and in a chunk. */
struct stretch {
    int64_t chunk, first, count;
};

static struct stretch stretch_from(const struct array *array, int64_t element) {
    struct stretch stretch = {.count = 1};
    for (int axis = 0; axis < array->whole.dimensions; axis++) {
        const int64_t side = array->whole.shape[axis], chunk_side = array->chunk.shape[axis];
        const int64_t place = element / array->whole.strides[axis] % side;
        stretch.chunk = stretch.chunk * chunks_along(array, axis) + place / chunk_side;
        stretch.first += place % chunk_side * array->chunk.strides[axis];
        stretch.count = min_of(side - place, chunk_side - place % chunk_side);
    }
    return stretch;
}

static status read_array(struct storage *storage, void *bytes, size_t size, int64_t offset) {
    const struct array *array = (struct array *)storage;
    const int64_t each = (int64_t)dtype_size(array->whole.type);
    for (int64_t done = 0, length; done < (int64_t)size; done += length) {
        const struct stretch stretch = stretch_from(array, (offset + done) / each);
        length = min_of(stretch.count * each, (int64_t)size - done);
        TRY(use_chunk(array, stretch.chunk));
        const char *chunk = array->set->cached[0].bytes;
        if (chunk) memcpy((char *)bytes + done, chunk + stretch.first * each, (size_t)length);
        for (int64_t at = done; !chunk && at < done + length; at += each)
            memcpy((char *)bytes + at, array->fill, (size_t)each);
    }
    return OK;
}

/* ---- The description ---- */

static bool parse_shapes(struct array *array, const json_t *root) {
    const char *type = model_json_text(root, "dtype");
    /* Version 2 of T5X's checkpoints had no name for bf16. */
    stored_set_type(&array->whole, strcmp(type, "<u2") == 0 ? "bfloat16" : type, type_names,
                    COUNT_OF(type_names));
    array->chunk = array->whole;
    if (!stored_parse_shape(&array->whole, json_object_get(root, "shape")) ||
        !stored_parse_shape(&array->chunk, json_object_get(root, "chunks")))
        return false;
    return array->chunk.dimensions == array->whole.dimensions && array->chunk.size > 0;
}

static status parse_description(struct array *array, const json_t *root, const char *path) {
    if (!parse_shapes(array, root))
        return fail(STATUS_BAD_INPUT, "%s: it has no valid shape and chunks. " STORED_REMEDY, path);
    const json_t *compressor = json_object_get(root, "compressor");
    const json_t *fill = json_object_get(root, "fill_value");
    const char *method = model_json_text(compressor, "id");
    array->separator = strcmp(model_json_text(root, "dimension_separator"), "/") == 0 ? '/' : '.';
    array->is_compressed = !json_is_null(compressor);
    array->has_fill = json_is_number(fill);
    tensor_set(tensor_of(array->fill, array->whole.type, 1, 1), 0, 0, json_number_value(fill));
    const bool is_gzip = strcmp(method, "gzip") == 0 && !array->store;
    if ((!array->is_compressed || is_gzip || strcmp(method, "zstd") == 0) &&
        strcmp(model_json_text(root, "order"), "C") == 0 && array->chunk.size <= chunk_limit &&
        json_array_size(json_object_get(root, "filters")) == 0)
        return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: only arrays like T5X's can be read: in C order, without filters, and in "
                "chunks of up to 4 GiB that are plain or packed by zstd, or outside OCDBT by gzip.",
                path);
}

static status read_description(struct array *array) {
    AUTO_FREE char *path = path_join(array->storage.path, ".zarray");
    json_auto_t *root = NULL;
    if (!holds(array, path))
        return fail(STATUS_BAD_INPUT,
                    "%s: it is missing. Copy the checkpoint again, hidden files too.", path);
    AUTO(buffer_free) struct buffer text = {0};
    TRY(array->store ? extent_read(&text, *find_in_store(array, path), false, DESCRIPTION_LIMIT)
                     : file_read(&text, path, DESCRIPTION_LIMIT));
    TRY(model_json_parse(&root, text.bytes, text.size, path));
    return parse_description(array, root, path);
}

static status require_chunks(const struct array *array) {
    for (int64_t number = 0; number < chunks_from(array, 0); number++) {
        AUTO_FREE char *path = chunk_path(array, number);
        if (!holds(array, path))
            return fail(STATUS_BAD_INPUT,
                        "%s: this chunk is missing, and its array declares no \"fill_value\" for "
                        "it. " STORED_REMEDY,
                        path);
    }
    return OK;
}

status zarr_open(struct stored_tensor *stored, struct zarr_set *set, const char *folder) {
    struct array *array = memory_new(1, sizeof *array);
    *array = (struct array){.storage = {string_copy(folder), read_array},
                            .set = set,
                            .next = set->arrays,
                            .store = set->store};
    set->arrays = array;
    TRY(read_description(array));
    if (!array->has_fill) TRY(require_chunks(array));
    char *name = stored->name;
    *stored = array->whole;
    stored->name = name;
    stored->storage = &array->storage;
    return OK;
}
