#include "report/metrics_log.h"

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

static status open_files(struct metrics_log *metrics_log, const char *output,
                         const struct train_state *progress) {
    metrics_log->path = path_join(output, "metrics.jsonl");
    metrics_log->descriptor = open(metrics_log->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (metrics_log->descriptor < 0) return fail_errno("%s: cannot write it", metrics_log->path);
    metrics_log->bytes = end_of_lines(metrics_log->descriptor, progress->metrics_bytes);
    if (metrics_log->bytes < progress->metrics_bytes)
        log_warning("%s is shorter than when the checkpoint was saved, so it lacks earlier steps.",
                    metrics_log->path);
    if (ftruncate(metrics_log->descriptor, metrics_log->bytes) != 0)
        return fail_errno("%s: cannot write it", metrics_log->path);
    char *folder = path_join(output, "tensorboard");
    const status opened = tensorboard_open(&metrics_log->board, folder, progress->events_bytes);
    free(folder);
    return opened;
}

status metrics_log_open(struct metrics_log **out, const char *output,
                        const struct train_state *progress) {
    struct metrics_log *metrics_log = memory_new(1, sizeof *metrics_log);
    const status opened = open_files(metrics_log, output, progress);
    if (opened.code == STATUS_OK)
        *out = metrics_log;
    else
        metrics_log_close(metrics_log);
    return opened;
}

void metrics_log_close(struct metrics_log *metrics_log) {
    if (!metrics_log) return;
    if (metrics_log->descriptor >= 0) close(metrics_log->descriptor);
    tensorboard_close(metrics_log->board);
    buffer_free(&metrics_log->line);
    free(metrics_log->path);
    free(metrics_log);
}

static const struct field *find(const struct field *fields, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(fields[i].name, name) == 0) return &fields[i];
    return NULL;
}

status metrics_log_add(struct metrics_log *metrics_log, const struct field *fields, size_t count) {
    const struct field *event = find(fields, count, "event"), *step = find(fields, count, "step"),
                       *task = find(fields, count, "task");
    REQUIRE(event && step);
    const double now = clock_unix_seconds();
    struct field *stamped = memory_new(count + 1, sizeof *stamped);
    memcpy(stamped, fields, count * sizeof *fields);
    stamped[count] = (struct field){"time", FIELD_REAL, .real = round(now * 1000) / 1000};
    buffer_clear(&metrics_log->line);
    records_append(&metrics_log->line, RECORDS_JSONL, stamped, count + 1);
    free(stamped);
    const status written =
        file_write_at(metrics_log->descriptor, metrics_log->line.bytes, metrics_log->line.size,
                      metrics_log->bytes, metrics_log->path);
    if (written.code != STATUS_OK && ftruncate(metrics_log->descriptor, metrics_log->bytes) != 0)
        log_warning("%s ends in part of a line until the run is resumed.", metrics_log->path);
    TRY(written);
    metrics_log->bytes += (int64_t)metrics_log->line.size;

    for (const struct field *field = fields; field < fields + count; field++) {
        if (field->kind != FIELD_REAL) continue;
        char tag[128];
        snprintf(tag, sizeof tag, "%s/%s%s%s", event->text, task ? task->text : "", task ? "/" : "",
                 field->name);
        tensorboard_scalar(metrics_log->board, tag, step->integer, now, field->real);
    }
    return tensorboard_flush(metrics_log->board);
}

void metrics_log_add_text(struct metrics_log *metrics_log, const char *tag, int64_t step,
                          const char *text) {
    tensorboard_text(metrics_log->board, tag, step, clock_unix_seconds(), text);
}

status metrics_log_mark(struct metrics_log *metrics_log, struct train_state *progress) {
    TRY(tensorboard_flush(metrics_log->board));
    if (fdatasync(metrics_log->descriptor) != 0)
        return fail_errno("%s: cannot write it", metrics_log->path);
    progress->metrics_bytes = metrics_log->bytes;
    progress->events_bytes = tensorboard_bytes(metrics_log->board);
    return OK;
}
