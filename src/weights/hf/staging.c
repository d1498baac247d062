#include "weights/hf/staging.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

struct staging {
    const char *folder;
    char *path; /* Of STAGING_FOLDER. */
    int lock;
    struct export_note note;
    struct string_list names;
};

static status check_folder(const char *folder) {
    if (path_exists(folder) && !path_is_folder(folder))
        return fail(STATUS_BAD_INPUT, "%s: is a file, and an export is a folder.", folder);
    /* With a config.json in it, the run's name would mean this export from then on. */
    if (folder_holds(folder, "settings.toml") && folder_holds(folder, "checkpoints"))
        return fail(STATUS_BAD_INPUT,
                    "%s: is a run's folder. Export to another, or to one inside it.", folder);
    return OK;
}

static status lock_folder(int *lock, const char *folder) {
    *lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*lock < 0) return fail_errno("%s: cannot open this folder", folder);
    /* Other errors mean a file system without locks, where the export goes ahead. */
    if (flock(*lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return OK;
    close(*lock);
    return fail(STATUS_BAD_INPUT, "%s: another job is writing to it.", folder);
}

status staging_open(struct staging **out, const char *folder, struct export_note note) {
    *out = NULL;
    int lock;
    TRY(check_folder(folder));
    TRY(folder_create(folder));
    TRY(lock_folder(&lock, folder));
    struct staging *staging = *out = memory_new(1, sizeof *staging);
    *staging =
        (struct staging){folder, path_join(folder, STAGING_FOLDER), .lock = lock, .note = note};
    TRY(export_note_check(note, folder));
    TRY(folder_remove(staging->path));
    return folder_create(staging->path);
}

void staging_expect(struct staging *staging, const char *name) {
    string_list_add(&staging->names, name);
}

/* For a file of a module, which has a subfolder. */
static status create_parent(const char *path) {
    AUTO_FREE char *parent = path_parent(path);
    return folder_create(parent);
}

status staging_add(struct staging *staging, const char *name, const struct buffer *contents) {
    AUTO_FREE char *path = path_join(staging->path, name);
    staging_expect(staging, name);
    TRY(create_parent(path));
    return file_replace(path, contents->bytes, contents->size);
}

static status remove_file(const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    return unlink(path) == 0 || errno == ENOENT ? OK : fail_errno("%s: cannot remove it", path);
}

status staging_publish(const struct staging *staging) {
    AUTO(buffer_free) struct buffer note = {0};
    TRY(export_note_write(&note, staging->note, staging->path, staging->folder));
    AUTO(string_list_free) struct string_list old = {0};
    export_note_list_replaced(&old, staging->folder);
    for (size_t i = 0; i < old.count; i++) TRY(remove_file(staging->folder, old.items[i]));
    /* Between the old files and the new, so that the note covers whatever a kill leaves. */
    AUTO_FREE char *note_path = path_join(staging->folder, EXPORT_NOTE_FILE);
    TRY(file_replace(note_path, note.bytes, note.size));
    for (size_t i = 0; i < staging->names.count; i++) {
        AUTO_FREE char *from = path_join(staging->path, staging->names.items[i]);
        AUTO_FREE char *to = path_join(staging->folder, staging->names.items[i]);
        TRY(create_parent(to));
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
