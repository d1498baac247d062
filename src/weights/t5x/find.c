/* find.c: which file holds the T5X checkpoint that a path means. */
#include "weights/t5x/parts.h"

#include "base/auto.h"
#include "base/files.h"
#include "io/tensors/orbax.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The index of an Orbax checkpoint or of its item "state", as a new string; or NULL. */
static char *find_orbax(const char *path) {
    AUTO_FREE char *state = path_join(path, "state");
    char *index = orbax_index(path);
    return index ? index : orbax_index(state);
}

static bool is_one_checkpoint(const char *path) {
    if (!path_is_folder(path)) return flax_file_is_likely(path);
    AUTO_FREE char *orbax = find_orbax(path), *index = path_join(path, "checkpoint");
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

char *t5x_find(const char *path) {
    AUTO_FREE char *newest = is_one_checkpoint(path) ? NULL : newest_in(path);
    if (newest) path = newest;
    if (!path_is_folder(path)) return string_copy(path);
    char *index = find_orbax(path);
    return index ? index : path_join(path, "checkpoint");
}

bool t5x_is_orbax(const char *file) {
    AUTO_FREE char *folder = path_parent(file), *index = orbax_index(folder);
    return index && strcmp(path_name(index), path_name(file)) == 0;
}
