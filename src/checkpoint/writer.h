/* writer.h: all ranks write hyperslabs into an HDF5 file whose datasets already have
 * their places. A write that fails, fails at once on the rank that made it, and harms no other. */
#pragma once
#include "checkpoint/file.h"

struct slab_writer {
    /* Set by the caller. */
    const char *path;  /* For messages. */
    int descriptor;    /* Of the file, open for reading and writing. */
    uint64_t checksum; /* Grows by the terms of what this rank writes, taken from memory. */

    hid_t file;
    bool is_parallel;
    MPI_File sink; /* A file in memory that takes what HDF5 writes as it closes. */
};

/* `name` is the one that the file has now. Collective over all ranks; the result is this rank's. */
status slab_writer_open(struct slab_writer *writer, const struct grid *grid, const char *name);
/* Writes the slab's host copy. Not collective. */
status slab_writer_write(struct slab_writer *writer, const struct saved_tensor *saved,
                         const struct slab *slab);
/* Call it after every slab_writer_open. Collective over all ranks; the result is this rank's. */
status slab_writer_close(struct slab_writer *writer);
