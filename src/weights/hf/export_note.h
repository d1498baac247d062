/* export_note.h: a hidden file in an export that says where its weights came from, so that an
 * export replaces only an earlier one of the same origin. For one rank. */
#pragma once
#include "base/strings.h"

#include <stdint.h>

struct export_note {
    uint64_t
        origin; /* A run's id; or for a model from elsewhere, the fingerprint of its weights. */
    int64_t step;
    uint64_t branch;       /* Tells runs of one origin apart. It is 0 in a run's model/. */
    bool is_runs_own;      /* Of a new export: it goes to the run's model/. */
    bool may_find_no_note; /* There. */
};

/* False if the folder has no note, or its weights have changed since that was written. */
bool export_note_read(struct export_note *out, const char *folder);
/* Appends the note for the weights in `staged`, as the contents of EXPORT_NOTE_FILE. Refuses if
 * they would replace other weights in `folder`, of a run that only started as theirs did. */
status export_note_write(struct buffer *text, struct export_note note, const char *staged,
                         const char *folder);
#define EXPORT_NOTE_FILE ".t5mpi-export.json"

/* Adds the names of all files that an export to `folder` removes. Most of them are absent. */
void export_note_list_replaced(struct string_list *names, const char *folder);
/* True if any of them is there, or an adapter. */
bool export_note_finds_model(const char *folder);
/* Refuses if an export with this note would replace files that are not of the same origin. */
status export_note_check(struct export_note note, const char *folder);
