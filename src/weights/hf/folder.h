/* folder.h: Hugging Face model folders, in and out. */
#pragma once
#include "param/weight_reader.h"
#include "tokenizer/tokenizer.h"
#include "weights/hf/export_note.h"

enum { CONFIG_LIMIT = 16 << 20 }; /* Bytes, of a model's or an adapter's. */

/* Reads config.json, and checks every tensor's presence, type and shape. Not collective. */
status folder_open(struct weight_reader **weights, struct architecture *architecture,
                   const char *path);

#define FOLDER_SHARD_BYTES 5000000000

/* Writes config.json, safetensors (fp32 or bf16) and the tokenizer's files, sharing the work among
 * the ranks. A shard's tensors take at most `shard_bytes`, unless it has only one. A failure or a
 * kill never leaves a half-written model that loads, and never harms files that are not the
 * model's. Collective over all ranks. */
status folder_export(const struct grid *grid, const char *path, struct weight_reader *weights,
                     const struct architecture *architecture, const struct tokenizer *tokenizer,
                     enum dtype type, int64_t shard_bytes, struct export_note note);
