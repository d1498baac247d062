/* An event file is a run of checksummed records, each an Event in protobuf's wire format. */
#include "report/tensorboard.h"

#include "base/auto.h"
#include "base/crc32c.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/protobuf.h"
#include "report/parts.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The numbers of each message's fields. */
enum { EVENT_WALL_TIME = 1, EVENT_STEP = 2, EVENT_FILE_VERSION = 3, EVENT_SUMMARY = 5 };
enum { SUMMARY_VALUE = 1 };
enum { VALUE_TAG = 1, VALUE_SCALAR = 2, VALUE_TENSOR = 8, VALUE_METADATA = 9 };
enum { METADATA_PLUGIN = 1, PLUGIN_NAME = 1 };
enum { TENSOR_TYPE = 1, TENSOR_STRING = 8, TYPE_STRING = 7 };

static const char file_prefix[] = "events.out.tfevents.";

struct tensorboard {
    char *path;
    FILE *file;
    int64_t bytes;
    int error; /* The errno of the first write that failed. */
};

/* ---- Records ---- */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are stored as in memory");

/* Appends the bytes and their masked CRC-32C. */
static void put_checked(struct buffer *record, const void *bytes, size_t size) {
    const uint32_t masked = crc32c_masked(bytes, size);
    buffer_append(record, bytes, size);
    buffer_append(record, &masked, sizeof masked);
}

/* Writes the event, and frees it. */
static void write_record(struct tensorboard *board, struct buffer *event) {
    AUTO(buffer_free) struct buffer record = {0};
    put_checked(&record, &(uint64_t){event->size}, sizeof(uint64_t));
    put_checked(&record, event->bytes, event->size);
    if (!board->error && fwrite(record.bytes, record.size, 1, board->file) != 1)
        board->error = errno;
    board->bytes += (int64_t)record.size;
    buffer_free(event);
}

static struct buffer start_event(int64_t step, double wall_time) {
    struct buffer event = {0};
    protobuf_put_double(&event, EVENT_WALL_TIME, wall_time);
    protobuf_put_integer(&event, EVENT_STEP, (uint64_t)step);
    return event;
}

static void write_value(struct tensorboard *board, int64_t step, double wall_time,
                        struct buffer *value) {
    struct buffer summary = {0}, event = start_event(step, wall_time);
    protobuf_put_message(&summary, SUMMARY_VALUE, value);
    protobuf_put_message(&event, EVENT_SUMMARY, &summary);
    write_record(board, &event);
}

/* ---- Opening ---- */

static int is_event_file(const struct dirent *entry) {
    return string_starts_with(entry->d_name, file_prefix);
}

/* Gives the newest event file the name `path`, so that a running TensorBoard reads it anew, and
 * removes the others. */
static status keep_newest_file(const char *folder, const char *path) {
    struct dirent **entries;
    const int count = scandir(folder, &entries, is_event_file, versionsort);
    if (count < 0) return fail_errno("%s: cannot list it", folder);
    status result = OK;
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *old = path_join(folder, entries[i]->d_name);
        if ((i + 1 < count ? unlink(old) : rename(old, path)) != 0)
            result = fail_errno("%s: cannot replace it", old);
        free(entries[i]);
    }
    free(entries);
    return result;
}

/* A node that died may have lost the end of the file, even part of a record. */
static int64_t end_of_whole_records(FILE *file, int64_t size) {
    enum { FRAME = 8 + 4 + 4 };
    int64_t end = 0;
    for (uint64_t length; end + FRAME <= size; end += FRAME + (int64_t)length) {
        if (fseeko(file, end, SEEK_SET) != 0 || fread(&length, sizeof length, 1, file) != 1) break;
        if (length == 0 || length > (uint64_t)(size - end - FRAME)) break;
    }
    return end;
}

static status open_file(struct tensorboard *board, const char *folder, int64_t kept_bytes) {
    TRY(folder_create(folder));
    TRY(keep_newest_file(folder, board->path));
    board->file = fopen(board->path, "a+be");
    struct stat info;
    if (!board->file || fstat(fileno(board->file), &info) != 0)
        return fail_errno("%s: cannot write it", board->path);
    board->bytes =
        info.st_size >= kept_bytes ? kept_bytes : end_of_whole_records(board->file, info.st_size);
    if (board->bytes < kept_bytes)
        log_warning("%s is shorter than it was, so TensorBoard lacks earlier steps.", board->path);
    if (ftruncate(fileno(board->file), board->bytes) != 0 || fseeko(board->file, 0, SEEK_END) != 0)
        return fail_errno("%s: cannot write it", board->path);
    return OK;
}

/* ---- The interface ---- */

status tensorboard_open(struct tensorboard **out, const char *folder, int64_t kept_bytes) {
    const time_t now = time(NULL);
    struct tensorboard *board = memory_new(1, sizeof *board);
    board->path = string_format("%s/%s%lld.%s.%d.0", folder, file_prefix, (long long)now,
                                host_name().text, (int)getpid());
    const status opened = open_file(board, folder, kept_bytes);
    if (opened.code != STATUS_OK) {
        tensorboard_close(board);
        board = NULL;
    } else if (board->bytes == 0) {
        struct buffer event = start_event(0, (double)now);
        protobuf_put_string(&event, EVENT_FILE_VERSION, "brain.Event:2");
        write_record(board, &event);
    }
    *out = board;
    return opened;
}

int64_t tensorboard_bytes(const struct tensorboard *board) { return board->bytes; }

void tensorboard_scalar(struct tensorboard *board, const char *tag, int64_t step, double wall_time,
                        double value) {
    struct buffer message = {0};
    protobuf_put_string(&message, VALUE_TAG, tag);
    protobuf_put_float(&message, VALUE_SCALAR, (float)value);
    write_value(board, step, wall_time, &message);
}

void tensorboard_text(struct tensorboard *board, const char *tag, int64_t step, double wall_time,
                      const char *text) {
    /* Markdown leaves alone a paragraph that is already HTML, if it lies on one line. */
    AUTO(buffer_free) struct buffer html = {0};
    buffer_printf(&html, "<p>");
    html_append_text(&html, text);
    buffer_printf(&html, "</p>");

    struct buffer plugin = {0}, metadata = {0}, tensor = {0}, message = {0};
    protobuf_put_string(&plugin, PLUGIN_NAME, "text");
    protobuf_put_message(&metadata, METADATA_PLUGIN, &plugin);
    protobuf_put_integer(&tensor, TENSOR_TYPE, TYPE_STRING);
    protobuf_put_string(&tensor, TENSOR_STRING, html.bytes);
    protobuf_put_string(&message, VALUE_TAG, tag);
    protobuf_put_message(&message, VALUE_TENSOR, &tensor);
    protobuf_put_message(&message, VALUE_METADATA, &metadata);
    write_value(board, step, wall_time, &message);
}

status tensorboard_flush(struct tensorboard *board) {
    if (!board->error && fflush(board->file) != 0) board->error = errno;
    errno = board->error;
    return board->error ? fail_errno("%s: cannot write it", board->path) : OK;
}

void tensorboard_close(struct tensorboard *board) {
    if (!board) return;
    if (board->file) fclose(board->file);
    free(board->path);
    free(board);
}
