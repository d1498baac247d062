#include "job/state.h"

#include "base/auto.h"
#include "base/dir_lock.h"
#include "base/files.h"
#include "base/strings.h"
#include "base/utf8.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KILLED "the job was killed"

/* On a full disk, the old file's block can still say that the run has failed. */
static status replace_or_overwrite(const char *path, const char *line) {
    const status replaced = file_replace(path, line, strlen(line));
    AUTO_CLOSE const int descriptor =
        replaced.code == STATUS_OK ? -1 : open(path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0) return replaced;
    const bool is_written =
        file_write_at(descriptor, line, strlen(line), 0, path).code == STATUS_OK &&
        ftruncate(descriptor, (off_t)strlen(line)) == 0;
    return is_written ? OK : replaced;
}

/* A message may quote any bytes, or be cut inside a character. */
static json_t *valid_string(const char *text) {
    AUTO(buffer_free) struct buffer valid = {0};
    while (*text) utf8_append(&valid, utf8_take(&text));
    return json_string(buffer_text(&valid));
}

static size_t cell_number;

void state_set_cell(size_t number) { cell_number = number; }

/* The job script and state_fail_on_death match this line as text, so its order and spacing stay. */
static char *line_of(struct state state, size_t cell) {
    static int64_t saved_step = STATE_STEP_AS_BEFORE;
    if (state.saved_step >= 0) saved_step = state.saved_step;
    json_auto_t *object =
        json_pack("{ss sI so? so* so*}", "state", state.name, "step", (json_int_t)state.step,
                  "reason", state.reason ? valid_string(state.reason) : NULL, "saved_step",
                  saved_step >= 0 ? json_integer(saved_step) : NULL, "stalled",
                  state.is_stalled ? json_true() : NULL);
    if (cell) json_object_set_new(object, "cell", json_integer((json_int_t)cell));
    AUTO_FREE char *text = json_dumps(object, 0);
    return string_format("%s\n", text);
}

status state_write(const char *output, struct state state) {
    AUTO_FREE char *line = line_of(state, 0), *for_script = line_of(state, cell_number);
    const char *copy = getenv("T5MPI_STATUS_FILE");
    status written = copy && copy[0] ? replace_or_overwrite(copy, for_script) : OK;
    if (output) {
        AUTO_FREE char *path = path_join(output, "status.json");
        const status own = replace_or_overwrite(path, line);
        if (own.code != STATUS_OK) written = own;
    }
    return written;
}

void state_copy_failure(void *unused, status cause) {
    (void)unused;
    state_write(NULL, (struct state){"failed", 0, cause.message, STATE_STEP_AS_BEFORE,
                                     .is_stalled = cause.code == STATUS_PEER_LOST});
}

static json_t *load(const char *output) {
    AUTO_FREE char *path = path_join(output, "status.json");
    return json_load_file(path, 0, NULL);
}

bool state_is(const char *output, const char *name, int64_t *step) {
    json_auto_t *state = load(output);
    const char *found = json_string_value(json_object_get(state, "state"));
    if (step) *step = json_integer_value(json_object_get(state, "step"));
    return found && strcmp(found, name) == 0;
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

/* The next owner removes the lease before it writes a state of its own. */
struct exit_hook state_fail_on_death(const char *output, const char *lease) {
    AUTO_FREE char *folder = path_absolute(output), *path = path_join(folder, "status.json");
    return exit_hook_set("[ -e \"$1\" ] && grep -q '^{\"state\": \"running\"' \"$2\" && sed -i "
                         "'s/\"running\"/\"failed\"/; s/null/\"" KILLED "\"/' \"$2\"",
                         lease, path);
}
