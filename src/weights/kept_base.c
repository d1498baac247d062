#include "weights/kept_base.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/stop.h"
#include "weights/hf/export_note.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define CHECKPOINT_NAME "checkpoint.h5"

enum { COPIED_AT_ONCE = 1 << 22 };

static status copy_file(const char *from, const char *to) {
    AUTO_CLOSE const int source = open(from, O_RDONLY | O_CLOEXEC);
    const int64_t size = source < 0 ? -1 : lseek(source, 0, SEEK_END);
    if (size < 0) return fail_errno("%s: cannot read it", from);
    AUTO_CLOSE const int copy = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (copy < 0) return fail_errno("%s: cannot create it", to);
    AUTO_FREE char *block = memory_new(COPIED_AT_ONCE, 1);
    for (int64_t at = 0; at < size; at += COPIED_AT_ONCE) {
        const size_t count = (size_t)(size - at < COPIED_AT_ONCE ? size - at : COPIED_AT_ONCE);
        TRY(stop_check());
        TRY(file_read_at(source, block, count, at, from));
        TRY(file_write_at(copy, block, count, at, to));
    }
    return fsync(copy) == 0 ? OK : fail_errno("%s: cannot write it", to);
}

/* No hard link leads to another file system. */
static status keep_file(const char *from, const char *folder, const char *name) {
    AUTO_FREE char *to = path_join(folder, name);
    return linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW) == 0 ? OK : copy_file(from, to);
}

static status keep_export(const char *base, const char *folder) {
    AUTO(string_list_free) struct string_list names = {0};
    export_note_list_replaced(&names, base);
    string_list_add(&names, EXPORT_NOTE_FILE);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *from = path_join(base, names.items[i]);
        if (path_exists(from) && !folder_holds(folder, names.items[i]))
            TRY(keep_file(from, folder, names.items[i]));
    }
    return OK;
}

/* Release 0.1 left no note in it. */
static bool is_model_of_run(const char *folder) {
    AUTO_FREE char *whole = path_absolute(folder), *parent = path_parent(whole);
    return strcmp(path_name(whole), "model") == 0 && folder_holds(parent, "checkpoints");
}

/* A run's adapter/ stands for the same weights as its model/, which needs no further base. */
static char *whole_model(const char *base) {
    AUTO_FREE char *whole = path_absolute(base), *parent = path_parent(whole);
    const bool is_runs_adapter =
        strcmp(path_name(whole), "adapter") == 0 && folder_holds(parent, "checkpoints");
    return is_runs_adapter ? path_join(parent, "model") : string_copy(whole);
}

status kept_base_make(const char *output, const char *base) {
    AUTO_FREE char *folder = path_join(output, KEPT_BASE_FOLDER), *whole = path_absolute(folder);
    AUTO_FREE char *from = whole_model(base), *parent = path_parent(from);
    if (strcmp(from, whole) == 0 || strcmp(parent, whole) == 0) return OK;
    TRY(folder_remove(folder)); /* Of a start that saved nothing. */
    const bool is_checkpoint = string_ends_with(from, ".h5") && !path_is_folder(from);
    const bool is_export = folder_holds(from, "config.json") &&
                           !folder_holds(from, "adapter_config.json") &&
                           (folder_holds(from, EXPORT_NOTE_FILE) || is_model_of_run(from));
    if (!is_checkpoint && !is_export) return OK;
    TRY(folder_create(folder));
    return is_export ? keep_export(from, folder) : keep_file(from, folder, CHECKPOINT_NAME);
}

char *kept_base_find(const char *output) {
    AUTO_FREE char *folder = path_join(output, KEPT_BASE_FOLDER);
    if (folder_holds(folder, CHECKPOINT_NAME)) return path_join(folder, CHECKPOINT_NAME);
    return folder_holds(folder, "config.json") ? string_copy(folder) : NULL;
}

bool kept_base_is_superseded(const char *kept, const char *base) {
    AUTO_FREE char *parent = path_parent(base), *model = whole_model(base);
    if (folder_holds(base, "checkpoints")) return true;
    if (string_ends_with(base, ".h5")) return !path_exists(base) && path_is_folder(parent);
    struct export_note now, then;
    if (!export_note_read(&now, model)) return false;
    return export_note_read(&then, kept) ? now.origin == then.origin : is_model_of_run(model);
}
