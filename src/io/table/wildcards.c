#include "io/table/wildcards.h"

#include "base/auto.h"
#include "base/files.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

/* The first "**" that starts a name, or NULL. */
static const char *find_any_depth(const char *pattern) {
    for (const char *at = pattern; (at = strstr(at, "**")); at++)
        if (at == pattern || at[-1] == '/') return at;
    return NULL;
}

static void add_matches(struct string_list *paths, const char *pattern) {
    glob_t matches = {0};
    if (glob(pattern, GLOB_NOSORT, NULL, &matches) == 0)
        for (size_t i = 0; i < matches.gl_pathc; i++) string_list_add(paths, matches.gl_pathv[i]);
    globfree(&matches);
}

static char *escaped(const char *path) {
    struct buffer pattern = {0};
    buffer_append(&pattern, "", 0);
    for (; *path; path++)
        buffer_printf(&pattern, "%s%c", strchr("*?[\\", *path) ? "\\" : "", *path);
    return pattern.bytes;
}

/* The folders on the way down, so that a link back to one of them is not followed. */
struct trail {
    const char *real_path;
    const struct trail *above;
};

static void expand(struct string_list *paths, const char *pattern);

/* Matches `rest` in `folder`, which is empty or ends in a slash, and in all folders below it. */
static void descend(struct string_list *paths, const char *folder, const char *rest,
                    const struct trail *above) {
    AUTO_FREE char *real_path = realpath(*folder ? folder : ".", NULL), *start = escaped(folder);
    if (!real_path || !path_is_folder(real_path)) return;
    for (const struct trail *trail = above; trail; trail = trail->above)
        if (strcmp(trail->real_path, real_path) == 0) return;
    AUTO_FREE char *here = string_format("%s%s", start, rest);
    AUTO_FREE char *below = string_format("%s*/", start);
    expand(paths, here);
    AUTO(string_list_free) struct string_list folders = {0};
    add_matches(&folders, below);
    for (size_t i = 0; i < folders.count; i++)
        descend(paths, folders.items[i], rest, &(struct trail){real_path, above});
}

static void expand(struct string_list *paths, const char *pattern) {
    const char *stars = find_any_depth(pattern);
    if (!stars) {
        add_matches(paths, pattern);
        return;
    }
    AUTO_FREE char *start = string_format("%.*s", (int)(stars - pattern), pattern);
    AUTO(string_list_free) struct string_list folders = {0};
    if (*start)
        add_matches(&folders, start);
    else
        string_list_add(&folders, "");
    /* In "**.csv" and a final "**", one star is left to match the name. */
    const char *rest = stars[2] == '/' ? stars + 3 : stars + strspn(stars, "*") - 1;
    for (size_t i = 0; i < folders.count; i++) descend(paths, folders.items[i], rest, NULL);
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void wildcards_expand(struct string_list *paths, const char *pattern) {
    AUTO(string_list_free) struct string_list found = {0};
    expand(&found, pattern);
    if (found.count) qsort(found.items, found.count, sizeof *found.items, compare_paths);
    const bool skips_folders = find_any_depth(pattern); /* Their files are matched too. */
    for (size_t i = 0; i < found.count; i++)
        if (!skips_folders || !path_is_folder(found.items[i]))
            string_list_add(paths, found.items[i]);
}
