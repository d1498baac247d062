/* eval_file.h: scores another system's predictions, with no model. */
#pragma once
#include "infer/evaluation.h"

/* Opens the validation rows as `data`, and scores the texts of the file at `path`. Free both
 * whether or not this fails. Collective over all ranks. */
status eval_file(struct evaluation *out, struct mixture *data, const struct grid *grid,
                 const struct settings *settings, const struct tokenizer *tokenizer,
                 const char *path);
