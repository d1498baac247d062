/* partial_output.h: an output file that grows over several jobs. Until it is complete it lies in a
 * folder beside its final path, with a note of how far it has come and what it was made from. For
 * one rank. */
#pragma once
#include "base/strings.h"

#include <stdint.h>

/* Hashes of what must not change before the file is complete. */
struct partial_output_basis {
    uint64_t weights, input, settings;
};

struct partial_output_note {
    struct partial_output_basis basis;
    int64_t rows, bytes, truncated;
};

struct partial_output {
    char *path; /* Past any symbolic link. */
    char *folder, *records_path, *note_path;
    struct dir_lock *dir_lock;
    int descriptor;
    bool has_note;
    struct partial_output_note note;
    bool is_laid_out;              /* The file has its whole size, and the records fill it. */
    struct string_list companions; /* The names of files in the folder that go beside the output. */
};

/* Takes up the partial file of `output`, or starts one. Close it whether or not this fails. */
status partial_output_open(struct partial_output *partial, const char *output);
/* Follows the making of a file that is laid out, in place of the empty one. */
status partial_output_take_layout(struct partial_output *partial);
/* Refuses, changing nothing, if an earlier job worked from another basis. */
status partial_output_check(const struct partial_output *partial,
                            struct partial_output_basis basis);
status partial_output_append(struct partial_output *partial, const struct buffer *records,
                             int64_t rows, int64_t truncated);
/* Makes all that was appended survive a kill. */
status partial_output_commit(struct partial_output *partial, struct partial_output_basis basis);
/* Moves the file to its final path. With `keeps_earlier`, another file that is there is renamed. */
status partial_output_complete(struct partial_output *partial, bool keeps_earlier);
/* The same with `finished`, a synced file in the folder that was made from the records. */
status partial_output_complete_as(struct partial_output *partial, const char *finished,
                                  bool keeps_earlier);
/* Accepts a zeroed one. Removes the folder unless it holds committed work. */
void partial_output_close(struct partial_output *partial);
