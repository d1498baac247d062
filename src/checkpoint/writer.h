/* writer.h: the few ranks that write a checkpoint, and their collective HDF5 transfers. */
#pragma once
#include "grid/grid.h"

#include <hdf5.h>

enum { NO_WRITER = -1 };

struct writers {
    struct grid *grid; /* A background grid of all ranks. */
    MPI_Comm comm;     /* Of the writers; MPI_COMM_NULL elsewhere. */
    int *ranks;        /* The leader comes first. */
    int count, own;
};

/* These two are collective over all ranks. */
struct writers writers_choose(const struct grid *grid, int per_node);
void writers_free(struct writers *writers);

struct stripe {
    char *bytes;
    int64_t offset, size;
};

/* A file that is being written is an HDF5 file with one dataset, which spans all but this many
 * bytes at its start. So one transfer moves a whole stripe, however many tensors that holds. */
enum { FILE_HEAD_BYTES = 4096 };

struct stripe_writer {
    /* Set by the caller. */
    const struct writers *writers;
    const char *label; /* For messages. */
    int descriptor;    /* Of the file, open for reading and writing. */

    bool is_parallel;
    hid_t file, dataset;
    MPI_File sink; /* A file in memory that takes what HDF5 writes as it closes. */
};

/* Each is collective over the writers, even after a failure, and its result is this rank's. */
status stripe_writer_open(struct stripe_writer *writer, const char *path);
/* The stripe may be empty, and does not reach into the head. */
status stripe_writer_write(const struct stripe_writer *writer, struct stripe stripe);
status stripe_writer_close(struct stripe_writer *writer);
