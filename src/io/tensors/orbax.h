/* orbax.h: the parameters in a folder that Orbax's PyTreeCheckpointHandler wrote. */
#pragma once
#include "io/tensors/flax_file.h"

/* The file that stands for such a folder, as a new string; NULL for any other folder. */
char *orbax_index(const char *folder);
/* Takes that file. Close `out` with flax_file_close, whether or not it fails. */
status orbax_open(struct flax_file *out, const char *index);
