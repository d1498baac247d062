#include "settings/parts.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/files.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool starts_at_home(const char *text) {
    return strcmp(text, "~") == 0 || string_starts_with(text, "~/");
}

static bool looks_like_path(const char *text) {
    return text[0] == '/' || text[0] == '~' || string_starts_with(text, "./") ||
           string_starts_with(text, "../");
}

/* "data\train.csv" is valid TOML, with a tab in it. */
static bool has_windows_separator(const char *text) {
    if (text[0] == '/') return false;
    for (; *text; text++)
        if (strchr("\b\t\n\f\r", *text) || (*text == '\\' && isalnum((unsigned char)text[1])))
            return true;
    return false;
}

/* A pattern that matches only `text`. */
static char *escape_glob(const char *text) {
    struct buffer pattern = {0};
    for (; *text; text++) {
        if (*text == '\\')
            buffer_printf(&pattern, "[\\\\]"); /* In brackets, so that it is seen as a pattern. */
        else
            buffer_printf(&pattern, "%s%c", strchr("*?[", *text) ? "\\" : "", *text);
    }
    return pattern.bytes;
}

static char *join(enum path_kind kind, const char *folder, const char *name) {
    while (string_starts_with(name, "./") && name[2] && name[2] != '/') name += 2;
    if (kind != PATH_GLOB) return path_join(folder, name);
    AUTO_FREE char *plain = path_join(folder, name), *start = escape_glob(folder);
    return path_exists(plain) ? escape_glob(plain) : path_join(start, name);
}

/* A vocabulary may be named before `t5mpi vocab` has written it. */
static bool is_name(const char *text, const char *as_path) {
    AUTO_FREE char *folder = path_parent(as_path);
    if (string_ends_with(text, ".model") && path_exists(folder)) return false;
    return strcmp(text, "bytes") == 0 || (!looks_like_path(text) && !path_exists(as_path));
}

static char *resolved(enum path_kind kind, const char *folder, const char *text) {
    const char *home = environment_value("HOME");
    if (starts_at_home(text) && home) return join(kind, home, text + (text[1] ? 2 : 1));
    if (kind == PATH_PLAIN && strcmp(text, ".") == 0) return string_copy(folder);
    if (kind != PATH_OR_NAME) return join(kind, folder, text);
    AUTO_FREE char *path = join(kind, folder, text);
    /* A path must not come to look like a name. */
    return is_name(text, path)                             ? string_copy(text)
           : looks_like_path(path) || !is_name(path, path) ? string_copy(path)
                                                           : string_format("./%s", path);
}

char *settings_file_pattern(const char *path) { return resolved(PATH_GLOB, ".", path); }

status paths_resolve(char **text, enum path_kind kind, const char *folder) {
    if (has_windows_separator(*text))
        return fail(STATUS_BAD_INPUT, "the path has a backslash, as on Windows. Write / instead.");
    char *path = resolved(kind, folder, *text);
    free(*text);
    *text = path;
    return OK;
}

status paths_resolve_member(void *member, const struct option_spec *option, const char *folder) {
    if (option->path == PATH_NONE) return OK;
    if (option->type == OPTION_STRING) return paths_resolve(member, option->path, folder);
    const struct string_list *list = option->type == OPTION_NAMED_PATHS
                                         ? &((struct named_paths *)member)->paths
                                         : &((struct data_files *)member)->paths;
    for (size_t i = 0; i < list->count; i++)
        TRY(paths_resolve(&list->items[i], option->path, folder));
    return OK;
}

/* Links in `text` are not followed, since a file's own name tells its format. */
char *paths_from_root(enum path_kind kind, const char *text) {
    if (kind == PATH_NONE || text[0] == '/' || (kind == PATH_OR_NAME && is_name(text, text)))
        return string_copy(text);
    AUTO_FREE char *here = path_absolute(".");
    return join(kind, here, text);
}
