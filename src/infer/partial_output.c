#include "infer/partial_output.h"

#include "base/dir_lock.h"
#include "base/files.h"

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

static status read_note(struct draft *draft) {
    struct buffer text = {0};
    struct draft_note *note = &draft->note;
    TRY(file_read(&text, draft->note_path, LONGEST_NOTE));
    const int fields =
        sscanf(text.bytes, NOTE_FORMAT(SCNx64, SCNd64), &note->basis.weights, &note->basis.input,
               &note->basis.settings, &note->rows, &note->bytes, &note->truncated);
    buffer_free(&text);
    if (fields == 6 && note->rows >= 0 && lseek(draft->descriptor, 0, SEEK_END) >= note->bytes)
        return OK;
    return fail(STATUS_BAD_INPUT, "%s is damaged. Remove it to start over.", draft->folder);
}

status draft_open(struct draft *draft, const char *output) {
    char *path = path_target(output);
    *draft =
        (struct draft){.path = path, .folder = string_format("%s.partial", path), .descriptor = -1};
    draft->records_path = path_join(draft->folder, path_name(path));
    draft->note_path = path_join(draft->folder, "progress");
    struct stat info;
    if (stat(output, &info) == 0 && !S_ISREG(info.st_mode))
        return fail(STATUS_BAD_INPUT, "%s is %s. Set predict.output to a file.", output,
                    S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
    TRY(ownership_take(&draft->ownership, draft->folder));
    /* A note without records is what a kill leaves just after the file was moved out. */
    draft->has_note = path_exists(draft->note_path) && path_exists(draft->records_path);
    if (!draft->has_note) unlink(draft->note_path);
    draft->descriptor = open(draft->records_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (draft->descriptor < 0) return fail_errno("%s: cannot write it", draft->records_path);
    return draft->has_note ? read_note(draft) : OK;
}

status draft_check(const struct draft *draft, struct draft_basis basis) {
    const struct draft_basis *earlier = &draft->note.basis;
    const char *changed = basis.weights != earlier->weights     ? "the weights have"
                          : basis.input != earlier->input       ? "the input has"
                          : basis.settings != earlier->settings ? "the settings have"
                                                                : NULL;
    if (!draft->has_note || !changed) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s holds %" PRId64 " finished rows, but %s changed since.\nPut that back to go "
                "on, or remove the folder to start over.",
                draft->folder, draft->note.rows, changed);
}

status draft_append(struct draft *draft, const struct buffer *records, int64_t rows,
                    int64_t truncated) {
    TRY(file_write_at(draft->descriptor, records->bytes, records->size, draft->note.bytes,
                      draft->records_path));
    draft->note.bytes += (int64_t)records->size;
    draft->note.rows += rows;
    draft->note.truncated += truncated;
    return OK;
}

/* A killed job may have written past its last note. */
static status sync_records(const struct draft *draft) {
    if (ftruncate(draft->descriptor, draft->note.bytes) == 0 && fsync(draft->descriptor) == 0)
        return OK;
    return fail_errno("%s: cannot write it", draft->records_path);
}

status draft_commit(struct draft *draft, struct draft_basis basis) {
    TRY(sync_records(draft));
    draft->note.basis = basis;
    struct buffer text = {0};
    buffer_printf(&text, NOTE_FORMAT(PRIx64, PRId64), basis.weights, basis.input, basis.settings,
                  draft->note.rows, draft->note.bytes, draft->note.truncated);
    const status written = file_replace(draft->note_path, text.bytes, text.size);
    buffer_free(&text);
    draft->has_note |= written.code == STATUS_OK;
    return written;
}

status draft_complete(struct draft *draft) {
    TRY(sync_records(draft));
    TRY(file_rename(draft->records_path, draft->path));
    draft->has_note = false;
    return OK;
}

void draft_close(struct draft *draft) {
    if (!draft->folder) return;
    if (draft->descriptor >= 0) close(draft->descriptor);
    const bool is_spent = draft->ownership && !draft->has_note;
    if (is_spent) {
        unlink(draft->records_path);
        unlink(draft->note_path);
    }
    ownership_release(draft->ownership);
    if (is_spent) rmdir(draft->folder);
    free(draft->records_path);
    free(draft->note_path);
    free(draft->folder);
    free(draft->path);
}
