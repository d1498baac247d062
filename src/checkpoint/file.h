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

struct saved_tensor saved_parameter(const struct param *param);
struct saved_tensor saved_state(const struct param *param, enum optimizer_slot slot);
/* Puts the dimensions that a block has in the file in `dimensions`, and returns their number. */
int saved_dimensions(hsize_t dimensions[2], const struct saved_tensor *saved, int64_t rows,
                     int64_t cols);
/* HDF5's name for fp32 or fp64. */
hid_t saved_type(enum dtype type);

/* ---- The file's length and checksum, as text in its HDF5 user block (checksum.c) ----
 * The checksum is a sum with one term for each 32-bit word of the file, so ranks can add up any
 * pieces in any order. It is checked without HDF5, which therefore never parses a damaged byte. */

enum { CHECKSUM_HEADER_BYTES = 512 };

/* The terms of `size` bytes that lie at `offset`, a multiple of 4. Zeros add nothing. */
uint64_t checksum_of(const void *bytes, size_t size, int64_t offset);
void checksum_format_header(char text[CHECKSUM_HEADER_BYTES], int64_t file_bytes,
                            uint64_t checksum);
/* Fails with STATUS_DAMAGED unless the file agrees with its checksum header. Messages call it
 * `label`. A save's read-back bypasses the page cache. Collective over all ranks. */
status checksum_verify(const struct grid *grid, const char *path, const char *label,
                       bool is_read_back);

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

/* Gives the bytes of the file that each tensor takes in `extents`. */
struct skeleton checkpoint_skeleton(const struct checkpoint_header *header,
                                    const struct saved_tensor *tensors, struct range *extents,
                                    size_t count);
/* The head of a file whose other bytes are all one dataset, of this name. */
#define FLAT_DATASET "bytes"
struct skeleton flat_skeleton(int64_t head_bytes, int64_t file_bytes);
