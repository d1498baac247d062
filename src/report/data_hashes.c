#include "report/parts.h"

#include "base/files.h"

#include <string.h>

static bool same_text(const json_t *a, const json_t *b, const char *key) {
    return strcmp(text_of(a, key), text_of(b, key)) == 0;
}

/* By its use and its name, since the data may have moved between two runs. */
static bool same_file(const json_t *a, const json_t *b) {
    return same_text(a, b, "setting") && same_text(a, b, "task") &&
           strcmp(path_name(text_of(a, "path")), path_name(text_of(b, "path"))) == 0;
}

const char *data_hashes_conflict(const struct history *a, const struct history *b,
                                 const char *setting) {
    const json_t *ours = json_object_get(a->manifest, "data");
    const json_t *theirs = json_object_get(b->manifest, "data");
    const size_t count = json_array_size(theirs);
    for (size_t i = 0; i < json_array_size(ours); i++) {
        const json_t *file = json_array_get(ours, i);
        if (setting && strcmp(text_of(file, "setting"), setting) != 0) continue;
        bool has_namesake = false, has_equal = false;
        for (size_t j = 0; j < count && !has_equal; j++) { /* Mostly it is in the same place. */
            const json_t *other = json_array_get(theirs, (i + j) % count);
            if (!same_file(file, other)) continue;
            has_namesake = true;
            has_equal = same_text(file, other, "sha256");
        }
        if (has_namesake && !has_equal) return text_of(file, "path");
    }
    return NULL;
}
