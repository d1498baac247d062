/* pieces.h: the bytes of a new checkpoint that this rank holds. All ranks' pieces tile the file. */
#pragma once
#include "checkpoint/checkpoint.h"

/* A block of a tensor, or some metadata. Its rows are dense in memory, and apart in the file. */
struct piece {
    int64_t offset; /* In the file. */
    int64_t bytes, row_bytes, stride;
    const char *memory;
    bool is_on_device;
};

struct pieces {
    struct piece *items; /* In the file's order. */
    size_t count;
    size_t most_count; /* That any rank has. */
    int64_t file_bytes;
    struct backend *backend;
    char *metadata; /* What the leader's pieces between the tensors point into. */
};

/* The leader lays the file out, with its header. Collective over all ranks. */
struct pieces pieces_list(const struct grid *grid, const struct checkpoint_header *header,
                          const struct params *params);
/* Copies the tensors into host memory of checkpoint_snapshot_bytes, and waits for the copies. The
 * pieces then lie there, and the tensors may change. */
status pieces_snapshot(struct pieces *pieces, char *snapshot);
void pieces_free(struct pieces *pieces);
