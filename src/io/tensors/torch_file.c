/* torch.save's pickle describes each tensor as a view of a storage, named by a key. In the zip
 * form, a storage is the member data/KEY. In the legacy form, the storages follow the pickles. */
#include "io/tensors/tensor_file.h"

#include "base/auto.h"
#include "base/memory.h"
#include "io/tensors/pickle.h"
#include "io/tensors/zip.h"

#include <stdlib.h>
#include <string.h>

enum { PICKLE_LIMIT = 16 << 20 };

static const char rebuild_tensor[] = "torch._utils._rebuild_tensor_v2";
static const char rebuild_parameter[] = "torch._utils._rebuild_parameter";

static const struct storage_type {
    const char *name;
    int64_t element_bytes;
} storage_types[] = {
    {"torch.FloatStorage", 4}, {"torch.DoubleStorage", 8}, {"torch.BFloat16Storage", 2},
    {"torch.HalfStorage", 2},  {"torch.IntStorage", 4},    {"torch.LongStorage", 8},
    {"torch.ShortStorage", 2}, {"torch.CharStorage", 1},   {"torch.ByteStorage", 1},
    {"torch.BoolStorage", 1},
};
static const char *const type_names[] = {[DTYPE_F32] = "torch.FloatStorage",
                                         [DTYPE_F64] = "torch.DoubleStorage",
                                         [DTYPE_BF16] = "torch.BFloat16Storage",
                                         [DTYPE_F16] = "torch.HalfStorage"};

struct torch_storage {
    const char *key;
    const struct storage_type *type;
    struct range bytes; /* Empty until it is found. */
};

struct torch_reader {
    struct tensor_file *file;
    char *text;
    struct pickle_reader pickles;
    const struct pickle_value *dictionary;
    struct torch_storage *storages; /* By key. A shared storage is here more than once. */
    size_t storage_count;
    bool is_big_endian;
};

static status refuse_damage(const struct torch_reader *reader) {
    return fail(STATUS_BAD_INPUT, "%s: its list of tensors is damaged. " STORED_REMEDY,
                reader->file->storage.path);
}

static const struct storage_type *find_type(const char *name) {
    for (size_t i = 0; i < COUNT_OF(storage_types); i++)
        if (strcmp(name, storage_types[i].name) == 0) return &storage_types[i];
    return NULL;
}

/* ---- The pickles ---- */

static status load_pickles(struct torch_reader *reader, struct range bytes) {
    const size_t size = (size_t)min_of(bytes.count, PICKLE_LIMIT);
    reader->text = memory_new(size, 1);
    reader->pickles = (struct pickle_reader){.bytes = reader->text, .size = size};
    return tensor_file_read(reader->file, reader->text, size, bytes.first);
}

static bool is_known_global(const char *name) {
    return strcmp(name, "collections.OrderedDict") == 0 || strcmp(name, rebuild_tensor) == 0 ||
           strcmp(name, rebuild_parameter) == 0 || find_type(name);
}

/* The model's part of a trainer's checkpoint, such as Lightning's or DeepSpeed's; or NULL. */
static const struct pickle_value *inner_state_dict(const struct pickle_value *root) {
    static const char *const keys[] = {"state_dict", "model_state_dict", "model", "module"};
    for (size_t k = 0; k < COUNT_OF(keys) && root && root->kind == PICKLE_DICT; k++)
        for (size_t i = 0; i < root->count; i += 2) {
            const struct pickle_value *key = pickle_item(root, i, PICKLE_TEXT);
            const struct pickle_value *inner = pickle_item(root, i + 1, PICKLE_DICT);
            if (key && inner && strcmp(key->text, keys[k]) == 0) return inner;
        }
    return NULL;
}

/* The rest of a trainer's checkpoint may be any objects, which are passed over. Otherwise globals
 * are checked first, since an object that does not belong may be why the pickle failed. */
static status read_pickle(const struct pickle_value **root, struct torch_reader *reader) {
    const char *path = reader->file->storage.path;
    const status read = pickle_read(root, &reader->pickles);
    if (inner_state_dict(*root)) {
        *root = inner_state_dict(*root);
        return OK;
    }
    const struct pickle_value *values = &reader->pickles.values;
    for (size_t i = 0; i < values->count; i++) {
        const struct pickle_value *global = pickle_item(values, i, PICKLE_GLOBAL);
        if (global && !is_known_global(global->text))
            return fail(STATUS_BAD_INPUT,
                        "%s: it calls for Python's %s, and only plain tensors are read. If you "
                        "trust it, load it with torch and save only the model's state_dict().",
                        path, global->text);
    }
    if (read.code == STATUS_OK) return OK;
    return fail(STATUS_BAD_INPUT, "%s: %s " STORED_REMEDY, path, read.message);
}

/* ---- The storages ---- */

/* The id is ("storage", type, key, device, count), and None after that in the legacy form. */
static bool parse_id(struct torch_storage *storage, const struct pickle_value *persistent) {
    const struct pickle_value *id = pickle_item(persistent, 0, PICKLE_LIST);
    const struct pickle_value *type = pickle_item(id, 1, PICKLE_GLOBAL);
    const struct pickle_value *key = pickle_item(id, 2, PICKLE_TEXT);
    if (!type || !key || (id->count > 5 && !pickle_item(id, 5, PICKLE_OTHER))) return false;
    *storage = (struct torch_storage){.key = key->text, .type = find_type(type->text)};
    return storage->type != NULL;
}

static int compare_keys(const void *left, const void *right) {
    return strcmp(((const struct torch_storage *)left)->key,
                  ((const struct torch_storage *)right)->key);
}

static status read_dictionary(struct torch_reader *reader) {
    TRY(read_pickle(&reader->dictionary, reader));
    const struct pickle_value *values = &reader->pickles.values;
    reader->storages = memory_new(values->count, sizeof *reader->storages);
    for (size_t i = 0; i < values->count; i++) {
        const struct pickle_value *persistent = pickle_item(values, i, PICKLE_PERSISTENT);
        if (persistent && !parse_id(&reader->storages[reader->storage_count++], persistent))
            return refuse_damage(reader);
    }
    qsort(reader->storages, reader->storage_count, sizeof *reader->storages, compare_keys);
    return OK;
}

static struct torch_storage *find_storage(const struct torch_reader *reader, const char *key) {
    return bsearch(&(struct torch_storage){.key = key}, reader->storages, reader->storage_count,
                   sizeof *reader->storages, compare_keys);
}

/* All members lie in one top folder, of any name. */
static const struct zip_member *find_member(const struct zip *zip, const char *prefix,
                                            const char *name) {
    const char *first = zip->members[0].name;
    AUTO_FREE char *whole =
        string_format("%.*s/%s%s", (int)strcspn(first, "/"), first, prefix, name);
    return zip_find(zip, whole);
}

static status locate_member(struct range *bytes, const struct zip *zip, const char *prefix,
                            const char *name) {
    const struct zip_member *member = find_member(zip, prefix, name);
    if (member) return zip_locate(bytes, zip, member);
    return fail(STATUS_BAD_INPUT, "%s: this zip file lacks PyTorch's %s%.60s. " STORED_REMEDY,
                zip->file->storage.path, prefix, name);
}

static status read_zip_form(struct torch_reader *reader) {
    AUTO(zip_close) struct zip zip = {0};
    TRY(zip_open(&zip, reader->file));
    struct range bytes = {0};
    TRY(locate_member(&bytes, &zip, "", "data.pkl"));
    TRY(load_pickles(reader, bytes));
    TRY(read_dictionary(reader));
    for (size_t i = 0; i < reader->storage_count; i++)
        TRY(locate_member(&reader->storages[i].bytes, &zip, "data/", reader->storages[i].key));
    const struct zip_member *order = find_member(&zip, "", "byteorder");
    reader->is_big_endian = order && order->size == (int64_t)strlen("big");
    return OK;
}

static status read_legacy_form(struct torch_reader *reader) {
    enum { PREAMBLES = 3 }; /* A magic number, a version and a description of the machine. */
    const struct pickle_value *ignored, *keys;
    TRY(load_pickles(reader, (struct range){0, reader->file->size}));
    for (int i = 0; i < PREAMBLES; i++) TRY(read_pickle(&ignored, reader));
    TRY(read_dictionary(reader));
    TRY(read_pickle(&keys, reader));
    int64_t at = (int64_t)reader->pickles.at;
    for (size_t i = 0; i < keys->count; i++) {
        const struct pickle_value *key = pickle_item(keys, i, PICKLE_TEXT);
        struct torch_storage *storage = key ? find_storage(reader, key->text) : NULL;
        int64_t count = 0;
        TRY(tensor_file_read(reader->file, &count, sizeof count, at));
        if (!storage || count < 0 || count > STORED_MOST) return refuse_damage(reader);
        storage->bytes =
            (struct range){at + (int64_t)sizeof count, count * storage->type->element_bytes};
        at = storage->bytes.first + storage->bytes.count;
    }
    return tensor_file_require_size(reader->file, at);
}

/* ---- The tensors ---- */

/* The arguments, if `value` is a call of `function`. */
static const struct pickle_value *arguments_of(const struct pickle_value *value,
                                               const char *function) {
    const struct pickle_value *global = pickle_item(value, 0, PICKLE_GLOBAL);
    return global && strcmp(global->text, function) == 0 ? pickle_item(value, 1, PICKLE_LIST)
                                                         : NULL;
}

/* -1 for anything but a number that could count elements. */
static int64_t whole_item(const struct pickle_value *list, size_t index) {
    const struct pickle_value *item = pickle_item(list, index, PICKLE_NUMBER);
    return item && item->number >= 0 && item->number <= STORED_MOST ? item->number : -1;
}

/* Returns the elements from the view's first to its last, or -1 if it is not valid. */
static int64_t parse_view(struct stored_tensor *stored, const struct pickle_value *shape,
                          const struct pickle_value *strides) {
    if (!shape || shape->count > STORED_MOST_DIMENSIONS) return -1;
    stored->dimensions = (int)shape->count;
    int64_t span = 1;
    for (size_t i = 0; i < shape->count; i++) {
        const int64_t side = stored->shape[i] = whole_item(shape, i);
        const int64_t stride = stored->strides[i] = whole_item(strides, i);
        if (stride < 0 || side - 1 > STORED_MOST / max_of(stride, 1)) return -1;
        span += (side - 1) * stride;
    }
    return stored_count(stored) > 0 ? span : stored_count(stored);
}

static status add_tensor(const struct torch_reader *reader, const char *name,
                         const struct pickle_value *arguments) {
    enum { STORAGE, OFFSET, SHAPE, STRIDES, REQUIRES_GRAD, HOOKS, ARGUMENT_COUNT };
    struct torch_storage id;
    if (arguments->count != ARGUMENT_COUNT || /* One more would negate the values. */
        !parse_id(&id, pickle_item(arguments, STORAGE, PICKLE_PERSISTENT)))
        return refuse_damage(reader);
    const struct torch_storage *storage = find_storage(reader, id.key);
    if (!storage) return refuse_damage(reader);

    struct stored_tensor *stored = tensor_file_add(reader->file, name);
    const int64_t each = id.type->element_bytes, first = whole_item(arguments, OFFSET);
    const int64_t span = parse_view(stored, pickle_item(arguments, SHAPE, PICKLE_LIST),
                                    pickle_item(arguments, STRIDES, PICKLE_LIST));
    if (first < 0 || span < 0 || (span && first + span > storage->bytes.count / each))
        return fail(STATUS_BAD_INPUT, "%s: the tensor %s does not lie in its data. " STORED_REMEDY,
                    reader->file->storage.path, name);
    stored_set_type(stored, id.type->name, type_names, COUNT_OF(type_names));
    stored->is_big_endian = reader->is_big_endian;
    stored->offset = span ? storage->bytes.first + first * each : 0;
    stored->size = span * each;
    return OK;
}

static status add_tensors(const struct torch_reader *reader) {
    enum { LONGEST_NAME = 1000 };
    const struct pickle_value *dictionary = reader->dictionary;
    for (size_t i = 0; dictionary->kind == PICKLE_DICT && i < dictionary->count; i += 2) {
        const struct pickle_value *name = pickle_item(dictionary, i, PICKLE_TEXT);
        const struct pickle_value *call = pickle_item(dictionary, i + 1, PICKLE_CALL);
        const struct pickle_value *parameter = arguments_of(call, rebuild_parameter);
        if (parameter) call = pickle_item(parameter, 0, PICKLE_CALL);
        if (!name || !arguments_of(call, rebuild_tensor)) continue;
        if (strlen(name->text) > LONGEST_NAME) return refuse_damage(reader);
        TRY(add_tensor(reader, name->text, arguments_of(call, rebuild_tensor)));
    }
    if (reader->file->count) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: it is not a dictionary of tensors. Save only the model's state_dict().",
                reader->file->storage.path);
}

status torch_file_list(struct tensor_file *file) {
    static const char legacy_magic[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    char start[32] = {0};
    TRY(tensor_file_read(file, start, (size_t)min_of(file->size, sizeof start), 0));
    const bool is_zip = memcmp(start, "PK\3\4", 4) == 0;
    if (!is_zip && !memmem(start, sizeof start, legacy_magic, strlen(legacy_magic)))
        return fail(STATUS_BAD_INPUT, "%s: not a file that torch.save wrote. " STORED_REMEDY,
                    file->storage.path);
    struct torch_reader reader = {.file = file};
    status result = is_zip ? read_zip_form(&reader) : read_legacy_form(&reader);
    if (result.code == STATUS_OK) result = add_tensors(&reader);
    free(reader.storages);
    pickle_reader_free(&reader.pickles);
    free(reader.text);
    return result;
}
