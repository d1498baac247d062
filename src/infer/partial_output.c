#include "infer/partial_output.h"

#include "base/auto.h"
#include "base/dir_lock.h"
#include "base/files.h"
#include "infer/earlier_output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_NOTE = 4096 };

#define NOTE_FORMAT(hash, count)                                                             \
    "weights %" hash "\ninput %" hash "\nsettings %" hash "\nrows %" count "\nbytes %" count \
    "\ntruncated %" count "\n"

static status read_note(struct partial_output *partial) {
    AUTO(buffer_free) struct buffer text = {0};
    struct partial_output_note *note = &partial->note;
    TRY(file_read(&text, partial->note_path, LONGEST_NOTE));
    const int fields =
        sscanf(text.bytes, NOTE_FORMAT(SCNx64, SCNd64), &note->basis.weights, &note->basis.input,
               &note->basis.settings, &note->rows, &note->bytes, &note->truncated);
    if (fields == 6 && note->rows >= 0 && lseek(partial->descriptor, 0, SEEK_END) >= note->bytes)
        return OK;
    return fail(STATUS_BAD_INPUT, "%s is damaged. Remove it to start over.", partial->folder);
}

static status open_records(struct partial_output *partial) {
    if (partial->descriptor >= 0) close(partial->descriptor);
    partial->descriptor = open(partial->records_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return partial->descriptor >= 0 ? OK : fail_errno("%s: cannot write it", partial->records_path);
}

status partial_output_open(struct partial_output *partial, const char *output) {
    char *path = path_target(output);
    *partial = (struct partial_output){
        .path = path, .folder = string_format("%s.partial", path), .descriptor = -1};
    partial->records_path = path_join(partial->folder, path_name(path));
    partial->note_path = path_join(partial->folder, "progress");
    struct stat info;
    if (stat(output, &info) == 0 && !S_ISREG(info.st_mode))
        return fail(STATUS_BAD_INPUT, "%s is %s. Set predict.output to a file.", output,
                    S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
    TRY(dir_lock_take(&partial->dir_lock, partial->folder));
    /* A note without records is what a kill leaves just after the file was moved out. */
    partial->has_note = path_exists(partial->note_path) && path_exists(partial->records_path);
    if (!partial->has_note) unlink(partial->note_path);
    TRY(open_records(partial));
    return partial->has_note ? read_note(partial) : OK;
}

status partial_output_take_layout(struct partial_output *partial) {
    partial->is_laid_out = true;
    return open_records(partial);
}

status partial_output_check(const struct partial_output *partial,
                            struct partial_output_basis basis) {
    const struct partial_output_basis *earlier = &partial->note.basis;
    const char *changed = basis.weights != earlier->weights     ? "the weights have"
                          : basis.input != earlier->input       ? "the input has"
                          : basis.settings != earlier->settings ? "the settings have"
                                                                : NULL;
    if (!partial->has_note || !changed) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s holds %" PRId64 " finished rows, but %s changed since.\nPut that back to go "
                "on, or remove the folder to start over.",
                partial->folder, partial->note.rows, changed);
}

status partial_output_append(struct partial_output *partial, const struct buffer *records,
                             int64_t rows, int64_t truncated) {
    TRY(file_write_at(partial->descriptor, records->bytes, records->size, partial->note.bytes,
                      partial->records_path));
    partial->note.bytes += (int64_t)records->size;
    partial->note.rows += rows;
    partial->note.truncated += truncated;
    return OK;
}

/* A killed job may have written past its last note. */
static status sync_records(const struct partial_output *partial) {
    if ((partial->is_laid_out || ftruncate(partial->descriptor, partial->note.bytes) == 0) &&
        fsync(partial->descriptor) == 0)
        return OK;
    return fail_errno("%s: cannot write it", partial->records_path);
}

status partial_output_commit(struct partial_output *partial, struct partial_output_basis basis) {
    TRY(sync_records(partial));
    partial->note.basis = basis;
    AUTO(buffer_free) struct buffer text = {0};
    buffer_printf(&text, NOTE_FORMAT(PRIx64, PRId64), basis.weights, basis.input, basis.settings,
                  partial->note.rows, partial->note.bytes, partial->note.truncated);
    const status written = file_replace(partial->note_path, text.bytes, text.size);
    partial->has_note |= written.code == STATUS_OK;
    return written;
}

/* A killed job may have moved some. */
static status move_companions(const struct partial_output *partial) {
    AUTO_FREE char *parent = path_parent(partial->path);
    for (size_t i = 0; i < partial->companions.count; i++) {
        AUTO_FREE char *from = path_join(partial->folder, partial->companions.items[i]);
        AUTO_FREE char *to = path_join(parent, partial->companions.items[i]);
        if (path_exists(from)) TRY(file_rename(from, to));
    }
    return OK;
}

status partial_output_complete_as(struct partial_output *partial, const char *finished,
                                  bool keeps_earlier) {
    TRY(move_companions(partial));
    if (keeps_earlier) TRY(earlier_output_set_aside(partial->path, finished));
    TRY(file_rename(finished, partial->path));
    partial->has_note = false;
    return OK;
}

status partial_output_complete(struct partial_output *partial, bool keeps_earlier) {
    TRY(sync_records(partial));
    return partial_output_complete_as(partial, partial->records_path, keeps_earlier);
}

void partial_output_close(struct partial_output *partial) {
    if (!partial->folder) return;
    if (partial->descriptor >= 0) close(partial->descriptor);
    const bool is_spent = partial->dir_lock && !partial->has_note;
    if (is_spent) {
        unlink(partial->records_path);
        unlink(partial->note_path);
    }
    for (size_t i = 0; is_spent && i < partial->companions.count; i++) {
        AUTO_FREE char *path = path_join(partial->folder, partial->companions.items[i]);
        unlink(path);
    }
    string_list_free(&partial->companions);
    dir_lock_release(partial->dir_lock);
    if (is_spent) rmdir(partial->folder);
    free(partial->records_path);
    free(partial->note_path);
    free(partial->folder);
    free(partial->path);
}
