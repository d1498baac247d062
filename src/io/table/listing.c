#include "io/table/listing.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "io/table/notes.h"
#include "io/table/splits.h"
#include "io/table/wildcards.h"

#include <errno.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static status check_file(const char *path) {
    if (path_is_folder(path))
        return fail(STATUS_BAD_INPUT, "%s: is a folder. Name its files, as in \"%s/*.csv\".", path,
                    path);
    struct stat info;
    if (access(path, R_OK) != 0 || stat(path, &info) != 0)
        return fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", path, strerror(errno));
    if (!S_ISREG(info.st_mode)) /* Every rank reads it, and most read it twice. */
        return fail(STATUS_BAD_INPUT, "%s: this is a pipe or a device. Save the data as a file.",
                    path);
    return OK;
}

static status add_matches(struct string_list *paths, const char *name, const char *setting) {
    AUTO(string_list_free) struct string_list matches = {0};
    TRY(splits_list_shards(&matches, name, setting));
    if (matches.count == 0 && (!strpbrk(name, "*?[\\") || path_exists(name)))
        string_list_add(&matches, name);
    if (matches.count == 0) wildcards_expand(&matches, name);
    if (matches.count == 0)
        return fail(STATUS_BAD_INPUT, "%s: no file matches this pattern.", name);
    for (size_t i = 0; i < matches.count; i++) {
        TRY(check_file(matches.items[i]));
        string_list_add(paths, matches.items[i]);
    }
    return OK;
}

status listing_expand(struct string_list *paths, const struct string_list *names,
                      const char *setting) {
    for (size_t i = 0; i < names->count; i++) TRY(add_matches(paths, names->items[i], setting));
    return OK;
}

static status list_tables(struct string_list *paths, const struct string_list *names,
                          const char *setting) {
    AUTO(string_list_free) struct string_list all = {0};
    TRY(listing_expand(&all, names, setting));
    json_auto_t *seen = json_object();
    for (size_t i = 0; i < all.count; i++) {
        enum table_kind kind;
        TRY(table_kind_of(&kind, all.items[i]));
        AUTO_FREE char *real_path = path_absolute(all.items[i]);
        if (json_object_get(seen, real_path))
            table_note(all.items[i], 1, "this file is named more than once, and is read once.");
        else
            string_list_add(paths, all.items[i]);
        json_object_set_new_nocheck(seen, real_path, json_null());
    }
    return OK;
}

static status list_column(struct string_list *paths, const struct data_files *files,
                          const char *column) {
    for (size_t i = 0; i < files->paths.count; i++)
        if (strcmp(files->columns.items[i], column) == 0)
            TRY(add_matches(paths, files->paths.items[i], NULL));
    return OK;
}

static status pair_columns(struct data_files *listed, const struct data_files *files,
                           const struct string_list *names, struct string_list *paths) {
    for (size_t i = 0; i < names->count; i++) {
        TRY(list_column(&paths[i], files, names->items[i]));
        if (paths[i].count != paths[0].count)
            return fail(STATUS_BAD_INPUT,
                        "%s: the column %s has %zu files, but %s has %zu. Name as many for each.",
                        paths[0].items[0], excerpt_of(names->items[0]).text, paths[0].count,
                        excerpt_of(names->items[i]).text, paths[i].count);
    }
    for (size_t table = 0; table < paths[0].count; table++)
        for (size_t i = 0; i < names->count; i++) {
            string_list_add(&listed->paths, paths[i].items[table]);
            string_list_add(&listed->columns, names->items[i]);
        }
    return OK;
}

status listing_make(struct data_files *listed, const struct data_files *files,
                    const char *setting) {
    if (files->columns.count == 0) return list_tables(&listed->paths, &files->paths, setting);
    AUTO(string_list_free) struct string_list names = {0};
    for (size_t i = 0; i < files->columns.count; i++)
        if (!string_list_has(&names, files->columns.items[i]))
            string_list_add(&names, files->columns.items[i]);
    AUTO_FREE struct string_list *paths = memory_new(names.count, sizeof *paths);
    const status paired = pair_columns(listed, files, &names, paths);
    for (size_t i = 0; i < names.count; i++) string_list_free(&paths[i]);
    return paired;
}

static size_t files_per_table(const struct data_files *listed) {
    char *const *columns = listed->columns.items;
    size_t count = 1;
    while (count < listed->columns.count && strcmp(columns[count], columns[0]) != 0) count++;
    return count;
}

size_t listing_table_count(const struct data_files *listed) {
    return listed->paths.count / files_per_table(listed);
}

struct data_files listing_table(const struct data_files *listed, size_t index) {
    const size_t count = files_per_table(listed);
    struct data_files table = {.paths = {listed->paths.items + index * count, .count = count}};
    if (listed->columns.count)
        table.columns = (struct string_list){listed->columns.items, .count = count};
    return table;
}

enum table_kind listing_kind(const struct data_files *listed) {
    enum table_kind kind = TABLE_TEXT;
    if (listed->columns.count == 0) table_kind_of(&kind, listed->paths.items[0]);
    return kind;
}
