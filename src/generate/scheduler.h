/* scheduler.h: decodes many rows at once on one model replica, with a key-value cache.
 *
 * Each row in flight has a slot. Its source is encoded and projected once, for all its beams. When
 * it finishes, its slot goes to a waiting row, so that short outputs never wait for long ones. */
#pragma once
#include "generate/search.h"
#include "model/model.h"

struct decoder_plan {
    struct search_rules rules;
    int32_t slots, longest_source;
    int32_t id_limit; /* The tokenizer's size. */
};

struct decode_job {
    struct example example;
    int64_t row; /* In its file. */
};

/* Receives a finished job's hypotheses, best first: at least one. */
typedef void decoder_sink(void *context, const struct decode_job *job,
                          const struct hypothesis *hypotheses, int32_t count);

struct decoder;

/* The room that the decoder's model needs. */
struct lengths decoder_tokens_needed(const struct decoder_plan *plan);
/* `model` is one that does not train. */
struct decoder *decoder_create(struct model *model, const struct decoder_plan *plan);
/* Accepts NULL. */
void decoder_destroy(struct decoder *decoder);
/* After the model's own layout. */
void decoder_lay_out(struct decoder *decoder, struct arenas *arenas);

/* Drops any unfinished work and queues `jobs`, which it sorts by length and keeps using. */
void decoder_begin(struct decoder *decoder, struct decode_job *jobs, size_t count,
                   decoder_sink *sink, void *context);
/* Encodes some waiting rows, or adds one token to every row in flight. Collective over all ranks,
 * busy or not. */
status decoder_advance(struct decoder *decoder);
