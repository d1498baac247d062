/* t5x.h: checkpoints of T5X as a model to start from. None of these is collective. */
#pragma once
#include "param/weight_reader.h"

/* True for a checkpoint_STEP folder, its state/, a folder of those, or a checkpoint in one file. */
bool t5x_is_checkpoint(const char *path);
/* Opens it, or the newest in it, and checks every array's presence, type and shape. The sizes come
 * from the shapes, and the rest from the preset that they resemble, which the log names. Adds the
 * names of the arrays for which the model has no place. */
status t5x_open(struct weight_reader **weights, struct architecture *architecture,
                struct string_list *unexpected, const char *path);
/* What model.tokenizer would call the tokenizer that such a model most likely has. */
const char *t5x_tokenizer(const struct architecture *architecture);
