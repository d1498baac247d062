#include "io/tensors/tensor_file.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/model_json.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

status tensor_file_read(const struct tensor_file *file, void *bytes, size_t size, int64_t offset) {
    if (offset < 0 || offset > file->size || size > (size_t)(file->size - offset))
        return fail(STATUS_BAD_INPUT, "%s: the file is cut short. " STORED_REMEDY,
                    file->storage.path);
    return file_read_at(file->descriptor, bytes, size, offset, file->storage.path);
}

status tensor_file_require_size(const struct tensor_file *file, int64_t size) {
    if (size == file->size) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: the file is %s: it has %" PRId64 " bytes, and its header describes %" PRId64
                ". " STORED_REMEDY,
                file->storage.path, file->size < size ? "cut short" : "too long", file->size, size);
}

static status read_storage(struct storage *storage, void *bytes, size_t size, int64_t offset) {
    return file_read_at(((struct tensor_file *)storage)->descriptor, bytes, size, offset,
                        storage->path);
}

static status open_plain(struct tensor_file *file, const char *path) {
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not hang. */
    struct stat info;
    if (file->descriptor < 0 || fstat(file->descriptor, &info) != 0)
        return fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", path, strerror(errno));
    if (!S_ISREG(info.st_mode)) return fail(STATUS_BAD_INPUT, "%s: not a plain file.", path);
    file->size = info.st_size;
    char start[32];
    const size_t known = (size_t)min_of(file->size, sizeof start);
    TRY(tensor_file_read(file, start, known, 0));
    return refuse_lfs_pointer(start, known, path);
}

status tensor_file_open_with(struct tensor_file **out, const char *path,
                             status (*list)(struct tensor_file *)) {
    struct tensor_file *file = memory_new(1, sizeof *file);
    file->storage = (struct storage){string_copy(path), read_storage};
    status result = open_plain(file, path);
    if (result.code == STATUS_OK) result = list(file);
    *out = result.code == STATUS_OK ? file : NULL;
    if (!*out) tensor_file_close(file);
    return result;
}

void tensor_file_close(struct tensor_file *file) {
    if (!file) return;
    if (file->descriptor >= 0) close(file->descriptor);
    for (size_t i = 0; i < file->count; i++) free(file->tensors[i].name);
    free(file->tensors);
    free(file->storage.path);
    free(file);
}

struct stored_tensor *tensor_file_add(struct tensor_file *file, const char *name) {
    file->tensors =
        memory_reserve(file->tensors, &file->capacity, file->count + 1, sizeof *file->tensors);
    struct stored_tensor *stored = &file->tensors[file->count++];
    *stored = (struct stored_tensor){.name = string_copy(name), .storage = &file->storage};
    return stored;
}

const struct stored_tensor *tensor_file_find(const struct tensor_file *file, const char *name) {
    for (size_t i = 0; i < file->count; i++)
        if (strcmp(file->tensors[i].name, name) == 0) return &file->tensors[i];
    return NULL;
}
