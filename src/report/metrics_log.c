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

enum { MOST_FIELDS = 32 };

struct journal {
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

static status open_files(struct journal *journal, const char *output,
                         const struct progress *progress) {
    journal->path = path_join(output, "metrics.jsonl");
    journal->descriptor = open(journal->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (journal->descriptor < 0) return fail_errno("%s: cannot write it", journal->path);
    journal->bytes = end_of_lines(journal->descriptor, progress->metrics_bytes);
    if (journal->bytes < progress->metrics_bytes)
        log_warning("%s is shorter than when the checkpoint was saved, so it lacks earlier steps.",
                    journal->path);
    if (ftruncate(journal->descriptor, journal->bytes) != 0)
        return fail_errno("%s: cannot write it", journal->path);
    char *folder = path_join(output, "tensorboard");
    const status opened = tensorboard_open(&journal->board, folder, progress->events_bytes);
    free(folder);
    return opened;
}

status journal_open(struct journal **out, const char *output, const struct progress *progress) {
    struct journal *journal = memory_new(1, sizeof *journal);
    const status opened = open_files(journal, output, progress);
    if (opened.code == STATUS_OK)
        *out = journal;
    else
        journal_close(journal);
    return opened;
}

void journal_close(struct journal *journal) {
    if (!journal) return;
    if (journal->descriptor >= 0) close(journal->descriptor);
    tensorboard_close(journal->board);
    buffer_free(&journal->line);
    free(journal->path);
    free(journal);
}

status journal_add(struct journal *journal, const struct field *fields, size_t count) {
    REQUIRE(count > 2 && count < MOST_FIELDS);
    const double now = clock_unix_seconds();
    struct field stamped[MOST_FIELDS];
    memcpy(stamped, fields, count * sizeof *fields);
    stamped[count] = (struct field){"time", FIELD_REAL, .real = round(now * 1000) / 1000};
    buffer_clear(&journal->line);
    records_append(&journal->line, RECORDS_JSONL, stamped, count + 1);
    const status written = file_write_at(journal->descriptor, journal->line.bytes,
                                         journal->line.size, journal->bytes, journal->path);
    if (written.code != STATUS_OK && ftruncate(journal->descriptor, journal->bytes) != 0)
        log_warning("%s ends in part of a line until the run is resumed.", journal->path);
    TRY(written);
    journal->bytes += (int64_t)journal->line.size;

    const bool has_task = strcmp(fields[2].name, "task") == 0;
    for (const struct field *field = fields; field < fields + count; field++) {
        if (field->kind != FIELD_REAL) continue;
        char tag[128];
        snprintf(tag, sizeof tag, "%s/%s%s%s", fields[0].text, has_task ? fields[2].text : "",
                 has_task ? "/" : "", field->name);
        tensorboard_scalar(journal->board, tag, fields[1].integer, now, field->real);
    }
    return tensorboard_flush(journal->board);
}

void journal_add_text(struct journal *journal, const char *tag, int64_t step, const char *text) {
    tensorboard_text(journal->board, tag, step, clock_unix_seconds(), text);
}

status journal_mark(struct journal *journal, struct progress *progress) {
    TRY(tensorboard_flush(journal->board));
    if (fdatasync(journal->descriptor) != 0)
        return fail_errno("%s: cannot write it", journal->path);
    progress->metrics_bytes = journal->bytes;
    progress->events_bytes = tensorboard_bytes(journal->board);
    return OK;
}
