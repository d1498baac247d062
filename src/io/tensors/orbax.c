/* Each array is in zarr's format, under its path joined by dots: in an OCDBT store, or else in a
 * folder of its own. Early versions kept the small ones in a msgpack file. */
#include "io/tensors/orbax.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "io/tensors/zarr.h"

#include <dirent.h>
#include <string.h>

#define TARGET "target."
#define METADATA_FILE "_METADATA"
#define MSGPACK_FILE "checkpoint"

char *orbax_index(const char *folder) {
    if (folder_holds(folder, OCDBT_MANIFEST)) return path_join(folder, OCDBT_MANIFEST);
    if (folder_holds(folder, METADATA_FILE)) return path_join(folder, METADATA_FILE);
    AUTO_FREE char *whole = path_absolute(folder);
    const bool is_early =
        strcmp(path_name(whole), "state") == 0 && folder_holds(folder, MSGPACK_FILE);
    return is_early ? path_join(folder, MSGPACK_FILE) : NULL;
}

static status refuse_zarr3(const char *folder) {
    return fail(STATUS_BAD_INPUT,
                "%s: its arrays are in version 3 of zarr, and only version 2 can be read.\nRestore "
                "it with Orbax, and save it with use_zarr3=False, as T5X does.",
                folder);
}

static status add_array(struct flax_file *file, const char *folder, const char *key) {
    AUTO_FREE char *name = string_copy(key + strlen(TARGET));
    AUTO_FREE char *path = string_format("%s/%s", folder, key);
    for (char *dot = name; (dot = strchr(dot, '.'));) *dot = '/';
    return zarr_open(tensor_file_add(file->arrays, name), file->zarrs, path);
}

static status add_from_store(struct flax_file *file, const char *folder) {
    struct ocdbt *store = zarr_set_use_store(file->zarrs);
    TRY(ocdbt_open(store, folder, TARGET));
    for (size_t i = 0; i < store->count; i++) {
        const char *key = store->entries[i].key, *leaf = key + strcspn(key, "/");
        AUTO_FREE char *array = string_format("%.*s", (int)(leaf - key), key);
        if (strcmp(leaf, "/zarr.json") == 0) return refuse_zarr3(folder);
        if (strcmp(leaf, "/.zarray") == 0) TRY(add_array(file, folder, array));
    }
    return OK;
}

static int is_target(const struct dirent *item) { return string_starts_with(item->d_name, TARGET); }

static status add_from_folders(struct flax_file *file, const char *folder) {
    if (folder_holds(folder, "ocdbt.process_0"))
        return fail(STATUS_BAD_INPUT,
                    "%s: there is no " OCDBT_MANIFEST " here, so this checkpoint was not finished, "
                    "or not copied whole.",
                    folder);
    struct dirent **items = NULL;
    const int count = scandir(folder, &items, is_target, alphasort);
    status result = OK;
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *path = path_join(folder, items[i]->d_name);
        if (result.code == STATUS_OK)
            result = folder_holds(path, "zarr.json") ? refuse_zarr3(folder)
                                                     : add_array(file, folder, items[i]->d_name);
        free(items[i]);
    }
    free((void *)items);
    return result;
}

static status list_nothing(struct tensor_file *file) {
    (void)file;
    return OK;
}

status orbax_open(struct flax_file *out, const char *index) {
    AUTO_FREE char *folder = path_parent(index), *msgpack = path_join(folder, MSGPACK_FILE);
    if (path_exists(msgpack)) {
        TRY(flax_file_open_part(out, msgpack));
    } else {
        *out = (struct flax_file){.zarrs = zarr_set_create()};
        TRY(tensor_file_open_with(&out->arrays, index, list_nothing));
    }
    const bool has_store = strcmp(path_name(index), OCDBT_MANIFEST) == 0;
    TRY(has_store ? add_from_store(out, folder) : add_from_folders(out, folder));
    return flax_file_require_arrays(out, folder);
}
