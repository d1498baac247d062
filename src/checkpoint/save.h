/* save.h: writes one checkpoint file. It uses only the writers' grid, so it may run on any thread
 * once the pieces are in a snapshot. No other thread may call HDF5 meanwhile. */
#pragma once
#include "checkpoint/pieces.h"
#include "checkpoint/writer.h"

#include <stdatomic.h>

struct save {
    const struct writers *writers;
    struct pieces pieces;
    char *path;
    bool must_verify; /* Even after a stop. */
    /* Another thread sets it. A stop then drops the save, unless it is half done. */
    atomic_bool is_superseded;

    /* Set by save_write. */
    bool is_verified; /* A stop cuts the read-back short. */
    double synced_at; /* On clock_awake_seconds. */
};

/* The file is reserved, written, synced, read back and only then renamed to `path`, replacing any
 * file there. A failure leaves nothing behind, nor does a drop, which is STATUS_STOPPED. Collective
 * over all ranks. */
status save_write(struct save *save);
