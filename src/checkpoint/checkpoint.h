/* checkpoint.h: one HDF5 file that holds a run at one step, whatever grid wrote it. */
#pragma once
#include "arch/adapter.h"
#include "checkpoint/train_state.h"
#include "param/weight_reader.h"
#include "tokenizer/tokenizer.h"

/* It rises only when an earlier release would misread a new file. */
enum { CHECKPOINT_FORMAT_VERSION = 2 }; /* The latest. A file has the lowest that describes it. */
/* Ends the name of a file that is still being written. */
#define CHECKPOINT_PARTIAL ".partial"

/* What a checkpoint holds besides tensors. */
struct checkpoint_header {
    struct architecture architecture;
    struct train_state train_state;
    char *settings; /* As settings_to_toml wrote them. */
    struct tokenizer *tokenizer;
    struct adapter adapter;
    char *extras; /* The JSON of weights/hf/extras.h, or NULL. */
};

/* What this rank copies into host memory for a save in the background; see saver.h. */
int64_t checkpoint_snapshot_bytes(const struct params *params);
/* Checks the whole file against its checksums, sharing the work. Fails with STATUS_DAMAGED for a
 * file that is not whole, and as bad input for one of a later format. Collective over all ranks. */
status checkpoint_verify(const struct grid *grid, const char *path);

/* The rest are for a verified file, and are not collective. */
status checkpoint_read_header(struct checkpoint_header *out, const char *path);
status checkpoint_read_train_state(struct train_state *out, const char *path);
status checkpoint_read_version(int64_t *out, const char *path);
/* Frees what checkpoint_read_header filled in; accepts a zeroed header. */
void checkpoint_header_free(struct checkpoint_header *header);
status checkpoint_open_weights(struct weight_reader **out, const char *path);
/* Reads this rank's optimizer state, on any grid and in any precision. */
status checkpoint_load_state(const char *path, const struct params *params);
