#include "job/state.h"

#include "base/dir_lock.h"
#include "base/files.h"
#include "io/table/writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KILLED "the job was killed"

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
    static int64_t saved_step = STATE_STEP_AS_BEFORE;
    if (state.saved_step >= 0) saved_step = state.saved_step;
    if (saved_step >= 0) buffer_printf(&text, ", \"saved_step\": %" PRId64, saved_step);
    buffer_printf(&text, "%s}\n", state.is_stalled ? ", \"stalled\": true" : "");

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

void state_copy_failure(void *unused, status cause) {
    (void)unused;
    state_write(NULL, (struct state){"failed", 0, cause.message, STATE_STEP_AS_BEFORE,
                                     .is_stalled = cause.code == STATUS_PEER_LOST});
}

static json_t *load(const char *output) {
    char *path = path_join(output, "status.json");
    json_t *state = json_load_file(path, 0, NULL);
    free(path);
    return state;
}

bool state_is(const char *output, const char *name, int64_t *step) {
    json_t *state = load(output);
    const char *found = json_string_value(json_object_get(state, "state"));
    const bool matches = found && strcmp(found, name) == 0;
    if (step) *step = json_integer_value(json_object_get(state, "step"));
    json_decref(state);
    return matches;
}

json_t *state_read(const char *output) {
    /* A job that ends writes its last state before it gives up the folder, so look again. */
    const bool is_dead = state_is(output, "running", NULL) && !dir_lock_is_held(output) &&
                         state_is(output, "running", NULL);
    json_t *state = load(output);
    if (!is_dead) return state;
    json_object_set_new(state, "state", json_string("failed"));
    json_object_set_new(state, "reason", json_string(KILLED));
    return state;
}

/* The next owner removes the claim before it writes a state of its own. */
struct exit_hook state_fail_on_death(const char *output, const char *lease) {
    char *folder = path_absolute(output), *path = path_join(folder, "status.json");
    const struct exit_hook hook =
        exit_hook_set("[ -e \"$1\" ] && grep -q '^{\"state\": \"running\"' \"$2\" && sed -i "
                      "'s/\"running\"/\"failed\"/; s/null/\"" KILLED "\"/' \"$2\"",
                      lease, path);
    free(path);
    free(folder);
    return hook;
}
