/* folder.h: Hugging Face model folders, in and out. */
#pragma once
#include "param/weight_reader.h"
#include "tokenizer/tokenizer.h"
#include "weights/hf/export_note.h"

enum { CONFIG_LIMIT = 16 << 20 }; /* Bytes, of a model's or an adapter's. */

/* Reads config.json, and checks the tensors' types and shapes. Adds the names of those that the
 * files lack, and of those for which the model has no place. `path` is the folder, or the file of
 * weights in it. With `prefers_shared`, the stacks' own embeddings yield to the shared one. Not
 * collective. */
status folder_open(struct weight_reader **weights, struct architecture *architecture,
                   struct string_list *missing, struct string_list *unexpected, const char *path,
                   bool prefers_shared);
/* The folder that such a path means, as a new string. */
char *folder_of_model(const char *path);

#define FOLDER_SHARD_BYTES 5000000000

/* Writes config.json, safetensors (fp32 or bf16), the tokenizer's files and the leader's model
 * card, sharing the work among the ranks. A shard's tensors take at most `shard_bytes`, unless it
 * has only one. A failure or a kill never leaves a half-written model that loads, and never harms
 * files that are not the model's. Collective over all ranks. */
status folder_export(const struct grid *grid, const char *path, struct weight_reader *weights,
                     const struct architecture *architecture, const struct tokenizer *tokenizer,
                     const char *extras, const struct buffer *card, enum dtype type,
                     int64_t shard_bytes, struct export_note note);
