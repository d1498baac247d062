/* file.h: what lies where in a checkpoint's HDF5 file, for the code that writes and reads it. */
#pragma once
#include "checkpoint/checkpoint.h"

#include <hdf5.h>

/* ---- Files (file.c) ---- */

/* New access properties that take no file lock. From then on, HDF5 prints no errors. */
hid_t checkpoint_access(void);
/* Opens a file for this rank alone to read. Close it with H5Fclose. */
status checkpoint_open(hid_t *file, const char *path);
/* Close it with H5Gclose. */
hid_t checkpoint_create_group(hid_t file, const char *name);

/* ---- Tensors (file.c) ---- */

/* A parameter, or one tensor of its optimizer state. */
struct saved_tensor {
    char name[128];     /* Of its dataset. */
    int64_t rows, cols; /* Of the whole. */
    bool is_vector;
    bool is_split;      /* Over the tensor parallel ranks. */
    bool is_sharded;    /* Over the data parallel ranks too. */
    struct block place; /* Where this rank's local shard lies. */
    tensor local;       /* That shard, in the back end's memory. */
};

/* Tensors go between device and file in slabs of whole rows, about this large. */
enum { SLAB_BYTES = 4 << 20 };

struct slab {
    struct block block; /* Its place in the whole tensor. */
    tensor local, host; /* The same values on the device and in a staging buffer. */
};

struct saved_tensor saved_parameter(const struct param *param);
struct saved_tensor saved_state(const struct param *param, enum optimizer_slot slot);
/* Puts the dimensions that a block has in the file in `dimensions`, and returns their number. */
int saved_dimensions(hsize_t dimensions[2], const struct saved_tensor *saved, int64_t rows,
                     int64_t cols);
/* The number of slabs in this rank's local shard. */
int64_t saved_slab_count(const struct saved_tensor *saved);
/* Slab number `index`, staged in `staging`, which grows as needed. */
struct slab saved_slab(const struct saved_tensor *saved, int64_t index, struct buffer *staging);
/* HDF5's name for fp32 or fp64. */
hid_t saved_type(enum dtype type);
/* Moves a block between a dataset and dense host memory in fp32 or fp64. Not collective. */
bool saved_transfer(hid_t dataset, const struct saved_tensor *saved, struct block block,
                    tensor host, bool is_write);

/* ---- The file's length and checksum, as text in its HDF5 user block (checksum.c) ----
 * The checksum is a sum with one term for each 32-bit word of the file, so ranks can add up any
 * pieces in any order. It is checked without HDF5, which therefore never parses a damaged byte. */

enum { CHECKSUM_HEADER_BYTES = 512 };

/* The terms of `size` bytes that lie at `offset`, a multiple of 4. Zeros add nothing. */
uint64_t checksum_of(const void *bytes, size_t size, int64_t offset);
/* Writes the checksum header for the file's present length; `path` is for the message. */
status checksum_write_header(int descriptor, uint64_t checksum, const char *path);
/* Fails with STATUS_DAMAGED unless the file agrees with its checksum header. Messages call it
 * `label`. Collective over all ranks. */
status checksum_verify(const struct grid *grid, const char *path, const char *label);

/* ---- All but the tensors (header.c) ---- */

/* For a file in memory, where nothing can fail. */
void checkpoint_write_header(hid_t file, const struct checkpoint_header *header);

/* ---- A new file (skeleton.c) ---- */

/* A checkpoint whose datasets are allocated in the file, and are all zeros. */
struct skeleton {
    char *start; /* The file's first bytes, after which it has only zeros. Release with free. */
    size_t start_bytes;
    int64_t file_bytes;
};

struct skeleton checkpoint_skeleton(const struct checkpoint_header *header,
                                    const struct saved_tensor *tensors, size_t count);

/* ---- Hyperslabs from all ranks, into a skeleton's datasets (writer.c) ----
 * A write that fails, fails at once on the rank that made it, and harms no other. */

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
