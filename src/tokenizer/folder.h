/* folder.h: between a vocabulary and the tokenizer's files in a Hugging Face folder. */
#pragma once
#include "tokenizer/tokenizer.h"
#include "tokenizer/vocabulary.h"

enum { TOKENIZER_MOST_FILES = 4 };

/* Fills an empty vocabulary, and `model` with its SentencePiece model if it has one.
 * Free both on failure too. `label` is the folder, or the file if there is only the model. */
status tokenizer_folder_read(struct vocabulary *vocabulary, struct buffer *model,
                             const struct tokenizer_file *files, size_t count, const char *label);
/* Fills in zeroed `files` that transformers 4 and 5 load to the same ids; returns their number. */
size_t tokenizer_folder_write(struct tokenizer_file files[TOKENIZER_MOST_FILES],
                              const struct vocabulary *vocabulary, const struct buffer *model);
