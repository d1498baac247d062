/* embedding.h: a session as an encoder.
 *
 *     selection_open(...);
 *     model_source_make_encoder(&selection.model, pooling);     (weights/model_source.h)
 *     sentence_text_read(&text, selection.model.extras);        (weights/hf/sentence_text.h)
 *     session_open(..., (struct requirements){.evaluating = bounds});
 *     batch = batcher_build(session.eval_batches, examples, count);
 *     embedding_encode(&vectors, &session, &batch->micros[i]);
 *
 * The bounds and the examples have no target tokens. An example's `unpooled` says how many of its
 * first and last positions the pooling leaves out. */
#pragma once
#include "engine/session.h"

/* Gives the micro-batch's vectors in host memory, where they last until the next call. With a
 * pooling, each of its rows has one, of architecture_vector_width and in the accumulation type.
 * Without, each token has one in the compute type, by micro->source.sequences.host_offsets. The
 * padding row has none. All ranks of a TP group get the same. Collective over all ranks. */
status embedding_encode(tensor *vectors, struct session *session, const struct micro_batch *micro);
