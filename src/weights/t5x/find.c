/* find.c: which file holds the T5X checkpoint that a path means. */
#include "weights/t5x/parts.h"

#include "base/auto.h"
#include "base/files.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

/* The folder that Orbax would restore, as a new string, or NULL. */
static char *orbax_folder(const char *path) {
    if (folder_holds(path, "_METADATA") || folder_holds(path, "manifest.ocdbt"))
        return path_absolute(path);
    AUTO_FREE char *state = path_join(path, "state");
    const bool is_orbax = folder_holds(state, "_METADATA") ||
                          folder_holds(state, "manifest.ocdbt") ||
                          folder_holds(state, "checkpoint");
    return is_orbax ? path_absolute(state) : NULL;
}

static bool is_one_checkpoint(const char *path) {
    if (!path_is_folder(path)) return flax_file_is_likely(path);
    AUTO_FREE char *orbax = orbax_folder(path), *index = path_join(path, "checkpoint");
    return orbax || (path_exists(index) && !path_is_folder(index));
}

/* A new string, or NULL. One that is still being written has more after its step. */
static char *newest_in(const char *folder) {
    DIR *listing = opendir(folder);
    char *newest = NULL;
    long long newest_step = -1;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char digits[19], more;
        if (sscanf(entry->d_name, "checkpoint_%18[0-9]%c", digits, &more) != 1) continue;
        if (atoll(digits) <= newest_step) continue;
        newest_step = atoll(digits);
        free(newest);
        newest = path_join(folder, entry->d_name);
    }
    if (listing) closedir(listing);
    return newest;
}

bool t5x_is_checkpoint(const char *path) {
    if (folder_holds(path, "config.json") || folder_holds(path, "settings.toml")) return false;
    AUTO_FREE char *newest = newest_in(path);
    return newest || is_one_checkpoint(path);
}

static status refuse_orbax(const char *path) {
    AUTO_FREE char *folder = orbax_folder(path);
    if (!folder) return OK;
    return fail(
        STATUS_BAD_INPUT,
        "%s: this checkpoint is in Orbax's format, which cannot be read. With flax installed, this "
        "writes converted.msgpack, to name instead:\n"
        "python -c \"import sys, flax, jax, numpy, orbax.checkpoint as o; p = sys.argv[1]; "
        "c = o.PyTreeCheckpointer(); a = jax.tree.map(lambda _: o.RestoreArgs(numpy.ndarray), "
        "c.metadata(p).item_metadata.tree); t = c.restore(p, restore_args=a)['target']; "
        "open('converted.msgpack', 'wb').write(flax.serialization.to_bytes({'target': t}))\" '%s'",
        path_name(path)[0] ? path_name(path) : path, folder);
}

status t5x_find(char **file, const char *path) {
    AUTO_FREE char *newest = is_one_checkpoint(path) ? NULL : newest_in(path);
    if (newest) path = newest;
    *file = path_is_folder(path) ? path_join(path, "checkpoint") : string_copy(path);
    return refuse_orbax(path);
}
