/* partial_output.h: an output file that grows over several jobs. Until it is complete it lies in a
 * folder beside its final path, with a note of how far it has come and what it was made from. For
 * one rank. */
#pragma once
#include "base/strings.h"

#include <stdint.h>

/* Hashes of what must not change before the file is complete. */
struct draft_basis {
    uint64_t weights, input, settings;
};

struct draft_note {
    struct draft_basis basis;
    int64_t rows, bytes, truncated;
};

struct draft {
    char *path; /* Past any symbolic link. */
    char *folder, *records_path, *note_path;
    struct ownership *ownership;
    int descriptor;
    bool has_note;
    struct draft_note note;
};

/* Takes up the draft of `output`, or starts one. Close it whether or not this fails. */
status draft_open(struct draft *draft, const char *output);
/* Refuses, changing nothing, if an earlier job worked from another basis. */
status draft_check(const struct draft *draft, struct draft_basis basis);
status draft_append(struct draft *draft, const struct buffer *records, int64_t rows,
                    int64_t truncated);
/* Makes all that was appended survive a kill. */
status draft_commit(struct draft *draft, struct draft_basis basis);
/* Moves the file to its final path. */
status draft_complete(struct draft *draft);
/* Accepts a zeroed draft. Removes the folder unless it holds committed work. */
void draft_close(struct draft *draft);
