/* trainer.h: SentencePiece's trainer, from C. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void trainer_sink(void *context, const char *model, size_t size);

/* Trains a unigram model of at most `pieces` pieces with T5's ids, and gives it to `sink`. It keeps
 * every character, and spells unseen ones in bytes. On failure, `why` has the library's reason. */
bool trainer_run(char *const *texts, size_t count, int64_t pieces, trainer_sink *sink,
                 void *context, char *why, size_t why_size);
