#include "report/metrics_log.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "report/tensorboard.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct metrics_log {
    char *path;
    int descriptor;
    int64_t bytes;
    struct tensorboard *board;
    struct buffer line;
};

/* The end of the last whole line at or before `limit`. */
static int64_t end_of_lines(int descriptor, int64_t limit) {
    const int64_t size = lseek(descriptor, 0, SEEK_END);
    int64_t end = size < limit ? size : limit;
    for (char last; end > 0 && pread(descriptor, &last, 1, end - 1) == 1 && last != '\n';) end--;
    return end > 0 ? end : 0;
}

static status open_files(struct metrics_log *log, const char *output,
                         const struct train_state *state) {
    log->path = path_join(output, "metrics.jsonl");
    log->descriptor = open(log->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (log->descriptor < 0) return fail_errno("%s: cannot write it", log->path);
    log->bytes = end_of_lines(log->descriptor, state->metrics_bytes);
    if (log->bytes < state->metrics_bytes)
        log_warning("%s is shorter than when the checkpoint was saved, so it lacks earlier steps.",
                    log->path);
    if (ftruncate(log->descriptor, log->bytes) != 0)
        return fail_errno("%s: cannot write it", log->path);
    AUTO_FREE char *folder = path_join(output, "tensorboard");
    return tensorboard_open(&log->board, folder, state->events_bytes);
}

status metrics_log_open(struct metrics_log **out, const char *output,
                        const struct train_state *state) {
    struct metrics_log *log = memory_new(1, sizeof *log);
    const status opened = open_files(log, output, state);
    if (opened.code == STATUS_OK)
        *out = log;
    else
        metrics_log_close(log);
    return opened;
}

void metrics_log_close(struct metrics_log *log) {
    if (!log) return;
    if (log->descriptor >= 0) close(log->descriptor);
    tensorboard_close(log->board);
    buffer_free(&log->line);
    free(log->path);
    free(log);
}

static const struct field *find(const struct field *fields, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(fields[i].name, name) == 0) return &fields[i];
    return NULL;
}

status metrics_log_add(struct metrics_log *log, const struct field *fields, size_t count) {
    const struct field *event = find(fields, count, "event"), *step = find(fields, count, "step"),
                       *task = find(fields, count, "task");
    REQUIRE(event && step);
    const double now = clock_unix_seconds();
    AUTO_FREE struct field *stamped = memory_new(count + 1, sizeof *stamped);
    memcpy(stamped, fields, count * sizeof *fields);
    stamped[count] = (struct field){"time", FIELD_REAL, .real = round(now * 1000) / 1000};
    buffer_clear(&log->line);
    records_append(&log->line, RECORDS_JSONL, stamped, count + 1);
    const status written =
        file_write_at(log->descriptor, log->line.bytes, log->line.size, log->bytes, log->path);
    if (written.code != STATUS_OK && ftruncate(log->descriptor, log->bytes) != 0)
        log_warning("%s ends in part of a line until the run is resumed.", log->path);
    TRY(written);
    log->bytes += (int64_t)log->line.size;

    for (const struct field *field = fields; field < fields + count; field++) {
        if (field->kind != FIELD_REAL) continue;
        char tag[128];
        snprintf(tag, sizeof tag, "%s/%s%s%s", event->text, task ? task->text : "", task ? "/" : "",
                 field->name);
        tensorboard_scalar(log->board, tag, step->integer, now, field->real);
    }
    return tensorboard_flush(log->board);
}

void metrics_log_add_text(struct metrics_log *log, const char *tag, int64_t step,
                          const char *text) {
    tensorboard_text(log->board, tag, step, clock_unix_seconds(), text);
}

status metrics_log_mark(struct metrics_log *log, struct train_state *state) {
    TRY(tensorboard_flush(log->board));
    if (fdatasync(log->descriptor) != 0) return fail_errno("%s: cannot write it", log->path);
    state->metrics_bytes = log->bytes;
    state->events_bytes = tensorboard_bytes(log->board);
    return OK;
}

void metrics_log_read_end(struct buffer *text, const char *output) {
    enum { END_BYTES = 8 << 20 }; /* Enough for an object of each task of the largest mixture. */
    AUTO_FREE char *path = path_join(output, "metrics.jsonl");
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    const int64_t size = descriptor < 0 ? 0 : lseek(descriptor, 0, SEEK_END);
    if (size <= 0) return;
    const size_t count = (size_t)(size < END_BYTES ? size : END_BYTES);
    AUTO_FREE char *bytes = memory_new(count, 1);
    if (file_read_at(descriptor, bytes, count, size - (int64_t)count, path).code == STATUS_OK)
        buffer_append(text, bytes, count);
}
