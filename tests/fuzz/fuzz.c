#include "fuzz.h"

#include "base/files.h"
#include "base/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static char *folder;

static void remove_folder(void) { folder_remove(folder); }

char *fuzz_write(const char *name, const struct buffer *contents) {
    if (!folder) {
        folder = path_join(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", "t5mpi-fuzz-XXXXXX");
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    char *path = path_join(folder, name);
    char *parent = path_parent(path);
    REQUIRE(path_is_folder(parent) || folder_create(parent).code == STATUS_OK);
    free(parent);
    remove(path); /* Some file systems wait for the disk when a file is overwritten. */
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(contents->bytes, 1, contents->size, file) == contents->size);
    REQUIRE(fclose(file) == 0);
    return path;
}

bool fuzz_accepted(status result) {
    if (result.code == STATUS_OK) return true;
    if (result.code != STATUS_BAD_INPUT) fprintf(stderr, "%s\n", result.message);
    REQUIRE(result.code == STATUS_BAD_INPUT && result.message[0]);
    return false;
}

void fuzz_require_utf8(const char *text) {
    utf8proc_int32_t point;
    for (utf8proc_ssize_t length; *text; text += length)
        REQUIRE((length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point)) > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    log_enable(false);
    struct buffer parts[MOST_PARTS] = {0};
    const char *at = (const char *)data, *const end = at + size;
    for (int i = 0; i < MOST_PARTS; i++) {
        const char *mark = memmem(at, (size_t)(end - at), PART_MARK, strlen(PART_MARK));
        buffer_append(&parts[i], at, (size_t)((mark ? mark : end) - at));
        at = mark ? mark + strlen(PART_MARK) : end;
    }
    fuzz_one(parts);
    for (int i = 0; i < MOST_PARTS; i++) buffer_free(&parts[i]);
    return 0;
}
