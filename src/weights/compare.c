#include "weights/model_source.h"

#include "base/auto.h"
#include "base/files.h"
#include "grid/compare.h"
#include "weights/hf/extras.h"
#include "weights/hf/folder.h"
#include "weights/hf/modules.h"
#include "weights/hf/state_dict.h"
#include "weights/peft/peft.h"
#include "weights/t5x/parts.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

static status compare_names(const struct grid *grid, const char *folder,
                            const struct string_list *names) {
    AUTO(string_list_free) struct string_list paths = {0};
    for (size_t i = 0; i < names->count; i++) {
        AUTO_FREE char *path = path_join(folder, names->items[i]);
        string_list_add(&paths, path);
    }
    AUTO_FREE char *what = string_format("the list of files in %s", folder);
    return grid_compare_files(grid, &paths, what);
}

status model_source_compare_folder(const struct grid *grid, const char *path) {
    AUTO(string_list_free) struct string_list paths = {0};
    state_dict_list_files(&paths, path);
    AUTO_FREE char *folder = folder_of_model(path), *config = path_join(folder, "config.json"),
                   *generation = path_join(folder, GENERATION_FILE);
    string_list_add(&paths, config);
    if (path_exists(generation)) string_list_add(&paths, generation);
    modules_list_files(&paths, folder);
    AUTO_FREE char *what = string_format("the list of files in %s", folder);
    return grid_compare_files(grid, &paths, what);
}

status model_source_compare_adapter(const struct grid *grid, const char *folder) {
    AUTO(string_list_free) struct string_list names = {0};
    string_list_add(&names, peft_tensors_name(folder));
    string_list_add(&names, PEFT_CONFIG_FILE);
    return compare_names(grid, folder, &names);
}

static int is_file_or_folder(const struct dirent *item) {
    return strcmp(item->d_name, ".") != 0 && strcmp(item->d_name, "..") != 0;
}

static void list_tree(struct string_list *paths, const char *path, int depth) {
    if (!path_is_folder(path)) string_list_add(paths, path);
    struct dirent **items = NULL;
    const int count = depth > 0 ? scandir(path, &items, is_file_or_folder, alphasort) : 0;
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *inner = path_join(path, items[i]->d_name);
        /* The other folders hold the optimizer's state, which is not read. */
        if (depth == 1 || string_starts_with(items[i]->d_name, "target."))
            list_tree(paths, inner, depth - 1);
        free(items[i]);
    }
    free((void *)items);
}

/* Beside a file named "checkpoint" lie its large arrays, each a folder of chunks. An OCDBT
 * manifest stands for its whole store, whose files have random names and never change. */
status model_source_compare_t5x(const struct grid *grid, const char *path) {
    if (grid_size(grid, GRID_ALL) == 1) return OK;
    AUTO_FREE char *file = t5x_find(path);
    AUTO_FREE char *folder = path_parent(file);
    AUTO_FREE char *what = string_format("the list of files in %s", path);
    AUTO(string_list_free) struct string_list paths = {0};
    string_list_add(&paths, file);
    if (strcmp(path_name(file), "checkpoint") == 0 || t5x_is_orbax(file))
        list_tree(&paths, folder, 2);
    return grid_compare_files(grid, &paths, what);
}
