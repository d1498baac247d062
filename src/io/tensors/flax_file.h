/* flax_file.h: the parameters in a msgpack file that flax or T5X wrote, and in the zarr folders
 * that it names. */
#pragma once
#include "io/tensors/tensor_file.h"

struct flax_file {
    /* The arrays under "target", by such names as "encoder/encoder_norm/scale". */
    struct tensor_file *arrays;
    struct zarr_set *zarrs;
    struct pieces *pieces;
};

/* Whether the file starts as these do: with a small map whose keys are words. */
bool flax_file_is_likely(const char *path);
/* Close `out` whether or not it fails. */
status flax_file_open(struct flax_file *out, const char *path);
void flax_file_close(struct flax_file *file);
/* The two halves of flax_file_open, for a checkpoint that has more arrays elsewhere. */
status flax_file_open_part(struct flax_file *out, const char *path);
status flax_file_require_arrays(const struct flax_file *file, const char *path);
