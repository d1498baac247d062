#include "weights/hf/staging.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "io/tensors/shard_index.h"
#include "weights/hf/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

struct staging {
    const char *folder;
    char *path; /* Of STAGING_FOLDER. */
    int lock;
    struct string_list names;
};

static status refuse_foreign_config(const char *folder) {
    AUTO_FREE char *path = path_join(folder, "config.json");
    json_auto_t *root = NULL;
    const bool is_replaceable =
        !path_exists(path) ||
        (model_json_read(&root, path, CONFIG_LIMIT).code == STATUS_OK &&
         (json_object_get(root, "model_type") || json_object_get(root, "d_kv")));
    if (is_replaceable) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: it holds a config.json that is not a model's. Export to another folder.",
                folder);
}

static status check_folder(const char *folder) {
    if (path_exists(folder) && !path_is_folder(folder))
        return fail(STATUS_BAD_INPUT, "%s: is a file, and an export is a folder.", folder);
    /* With a config.json in it, the run's name would mean this export from then on. */
    if (folder_holds(folder, "settings.toml") && folder_holds(folder, "checkpoints"))
        return fail(STATUS_BAD_INPUT,
                    "%s: is a run's folder. Export to another, or to one inside it.", folder);
    return refuse_foreign_config(folder);
}

static status lock_folder(int *lock, const char *folder) {
    *lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*lock < 0) return fail_errno("%s: cannot open this folder", folder);
    /* Other errors mean a file system without locks, where the export goes ahead. */
    if (flock(*lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return OK;
    close(*lock);
    return fail(STATUS_BAD_INPUT, "%s: another job is writing to it.", folder);
}

status staging_open(struct staging **out, const char *folder) {
    *out = NULL;
    int lock;
    TRY(check_folder(folder));
    TRY(folder_create(folder));
    TRY(lock_folder(&lock, folder));
    struct staging *staging = *out = memory_new(1, sizeof *staging);
    *staging = (struct staging){folder, path_join(folder, STAGING_FOLDER), .lock = lock};
    TRY(folder_remove(staging->path));
    return folder_create(staging->path);
}

status staging_add(struct staging *staging, const char *name, const struct buffer *contents) {
    AUTO_FREE char *path = path_join(staging->path, name);
    string_list_add(&staging->names, name);
    return file_replace(path, contents->bytes, contents->size);
}

static status remove_file(const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    return unlink(path) == 0 || errno == ENOENT ? OK : fail_errno("%s: cannot remove it", path);
}

static void list_old_files(struct string_list *names, const char *folder) {
    /* It goes first and comes back last: nothing loads in between. */
    string_list_add(names, "config.json");
    for (int i = 0; i < TOKENIZER_FILE_NAME_COUNT; i++)
        string_list_add(names, tokenizer_file_names[i]);
    for (int i = 0; i < WEIGHTS_NAME_COUNT; i++) {
        AUTO(string_list_free) struct string_list files = {0};
        shard_index_expand(&files, folder, weights_names[i]); /* Most of them are absent. */
        for (size_t j = 0; j < files.count; j++)
            if (string_ends_with(files.items[j], ".safetensors") ||
                string_ends_with(files.items[j], ".bin"))
                string_list_add(names, files.items[j]);
        if (!string_list_has(names, weights_names[i])) string_list_add(names, weights_names[i]);
    }
}

status staging_publish(const struct staging *staging) {
    AUTO(string_list_free) struct string_list old = {0};
    list_old_files(&old, staging->folder);
    for (size_t i = 0; i < old.count; i++) TRY(remove_file(staging->folder, old.items[i]));
    for (size_t i = 0; i < staging->names.count; i++) {
        AUTO_FREE char *from = path_join(staging->path, staging->names.items[i]);
        AUTO_FREE char *to = path_join(staging->folder, staging->names.items[i]);
        TRY(file_rename(from, to));
    }
    return OK;
}

void staging_close(struct staging *staging) {
    if (!staging) return;
    const status removed = folder_remove(staging->path);
    if (removed.code != STATUS_OK) log_warning("%s", removed.message);
    close(staging->lock);
    string_list_free(&staging->names);
    free(staging->path);
    free(staging);
}
