#include "report/parts.h"

#include "base/auto.h"
#include "base/files.h"

#include <ctype.h>
#include <dirent.h>
#include <string.h>

static void take_record(void *records, json_t *record) { json_array_append(records, record); }

static status read_file(json_t *records, const struct history *run, const char *name) {
    AUTO_FREE char *path = path_join(run->folder, name);
    return json_lines_read(path, (struct line_reader){records, .take = take_record});
}

static status read_step(json_t *records, const struct history *run, double step) {
    AUTO_FREE char *name = string_format("evaluations/step-%08.0f.jsonl", step);
    return read_file(records, run, name);
}

/* The tasks of a mixture share one file, so any task's event names it. */
status predictions_read(json_t **out, const struct history *run, enum split split) {
    *out = json_array();
    const struct scored_step *scored = history_scored(run, split);
    if (!scored) return OK;
    const char *named =
        text_of(json_object_iter_value(json_object_iter(scored->events)), "predictions");
    if (*named) return read_file(*out, run, named);
    return split == SPLIT_VALIDATION && !run->file ? read_step(*out, run, scored->step) : OK;
}

status predictions_read_newest(json_t **out, double *step, const struct history *run) {
    *out = json_array();
    *step = -1;
    AUTO_FREE char *folder = path_join(run->folder, "evaluations");
    DIR *listing = opendir(folder);
    if (!listing) return OK;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!string_starts_with(entry->d_name, "step-")) continue;
        char *rest;
        const double own = (double)strtoll(entry->d_name + strlen("step-"), &rest, 10);
        if (strcmp(rest, ".jsonl") == 0 && own > *step) *step = own;
    }
    closedir(listing);
    return *step < 0 ? OK : read_step(*out, run, *step);
}

static bool same_field(const json_t *a, const json_t *b, const char *key) {
    const json_t *first = json_object_get(a, key), *second = json_object_get(b, key);
    return first == second || json_equal(first, second);
}

static bool same_letters(const char *a, const char *b) {
    for (;; a++, b++) {
        while (*a && !isalnum((unsigned char)*a)) a++;
        while (*b && !isalnum((unsigned char)*b)) b++;
        if (*a != *b || !*a) return *a == *b;
    }
}

/* Sources may differ, since a prompt is part of a system. A record spells a reference as its
 * prediction where the two have the same tokens, so that one may differ in spaces and signs. */
static bool same_input(const json_t *a, const json_t *b) {
    const json_t *ours = json_object_get(a, "references"),
                 *theirs = json_object_get(b, "references");
    if (!same_field(a, b, "task") || !same_field(a, b, "row") ||
        json_array_size(ours) != json_array_size(theirs))
        return false;
    for (size_t i = 0; i < json_array_size(ours); i++) {
        const char *x = json_string_value(json_array_get(ours, i));
        const char *y = json_string_value(json_array_get(theirs, i));
        if (!x || !y) return false;
        const bool is_predicted =
            strcmp(x, text_of(a, "prediction")) == 0 || strcmp(y, text_of(b, "prediction")) == 0;
        if (strcmp(x, y) != 0 &&
            !(is_predicted && (same_letters(x, y) || same_field(a, b, "source"))))
            return false;
    }
    return true;
}

ptrdiff_t predictions_first_mismatch(const json_t *a, const json_t *b) {
    for (size_t i = 0; i < json_array_size(a) || i < json_array_size(b); i++)
        if (!same_input(json_array_get(a, i), json_array_get(b, i))) return (ptrdiff_t)i;
    return -1;
}
