/* checksum.h: a checkpoint's length and checksum, as text in its HDF5 user block.
 *
 * The checksum is a sum with one term for each 32-bit word of the file, so ranks can add up any
 * pieces in any order. It is checked without HDF5, which therefore never parses a damaged byte. */
#pragma once
#include "grid/grid.h"

enum { CHECKSUM_HEADER_BYTES = 512 };

/* The terms of `size` bytes that lie at `offset`, a multiple of 4. Zeros add nothing. */
uint64_t checksum_of(const void *bytes, size_t size, int64_t offset);
/* Writes the checksum header for the file's present length; `path` is for the message. */
status checksum_write_header(int descriptor, uint64_t checksum, const char *path);
/* Fails with STATUS_DAMAGED unless the file agrees with its checksum header. Messages call it
 * `label`. Collective over all ranks. */
status checksum_verify(const struct grid *grid, const char *path, const char *label);
