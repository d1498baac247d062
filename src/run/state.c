#include "run/state.h"

#include "base/files.h"
#include "format/records.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* On a full disk, the old file's block can still say that the run has failed. */
static status replace_or_overwrite(const char *path, const struct buffer *text) {
    const status replaced = file_replace(path, text->bytes, text->size);
    const int descriptor = replaced.code == STATUS_OK ? -1 : open(path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0) return replaced;
    const bool is_written =
        file_write_at(descriptor, text->bytes, text->size, 0, path).code == STATUS_OK &&
        ftruncate(descriptor, (off_t)text->size) == 0;
    close(descriptor);
    return is_written ? OK : replaced;
}

status state_write(const char *output, struct state state) {
    struct buffer text = {0};
    buffer_printf(&text, "{\"state\": \"%s\", \"step\": %" PRId64 ", \"reason\": ", state.name,
                  state.step);
    if (state.reason)
        json_append_string(&text, state.reason);
    else
        buffer_printf(&text, "null");
    buffer_printf(&text, ", \"saved_step\": %" PRId64 "}\n", state.saved_step);

    const char *copy = getenv("T5MPI_STATUS_FILE");
    status written = copy && copy[0] ? replace_or_overwrite(copy, &text) : OK;
    if (output) {
        char *path = path_join(output, "status.json");
        const status own = replace_or_overwrite(path, &text);
        if (own.code != STATUS_OK) written = own;
        free(path);
    }
    buffer_free(&text);
    return written;
}

bool state_is(const char *output, const char *name, int64_t *step) {
    char *path = path_join(output, "status.json");
    json_t *state = json_load_file(path, 0, NULL);
    const char *found = json_string_value(json_object_get(state, "state"));
    const bool matches = found && strcmp(found, name) == 0;
    if (step) *step = json_integer_value(json_object_get(state, "step"));
    json_decref(state);
    free(path);
    return matches;
}
