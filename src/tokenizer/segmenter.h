/* segmenter.h: the SentencePiece library, from C. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct segmenter;
typedef void segmenter_sink(void *context, const int32_t *ids, size_t count);

/* Loads a serialized model. On failure it returns NULL, with the library's reason in `why`. */
struct segmenter *segmenter_create(const char *model, size_t size, char *why, size_t why_size);
/* Accepts NULL. */
void segmenter_destroy(struct segmenter *segmenter);
/* Calls `sink` once, with the ids of `text`. Safe to call from several threads. */
void segmenter_run(const struct segmenter *segmenter, const char *text, size_t size,
                   segmenter_sink *sink, void *context);
