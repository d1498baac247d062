#include "embed/vectors.h"

#include "base/auto.h"
#include "engine/embedding.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

struct writing {
    struct stream *stream;
    struct chunk *chunk;
    const struct form *form;
    struct vector_shape shape;
    tensor wide; /* Room for one vector in fp32 or fp64. */
};

/* By the exponent's bits, which the compiler can test many at a time. */
static bool is_finite(tensor vector) {
    int all = true;
    if (dtype_size(vector.type) == sizeof(uint16_t)) {
        const uint16_t *bits = vector.data, exponent = vector.type == DTYPE_F16 ? 0x7c00 : 0x7f80;
        for (int64_t i = 0; i < vector.cols; i++) all &= (bits[i] & exponent) != exponent;
    }
    for (int64_t i = 0; vector.type == DTYPE_F64 && i < vector.cols; i++)
        all &= 0 != isfinite(tensor_get(vector, 0, i));
    return vector.type == DTYPE_F32 ? tensor_is_finite(vector) : all;
}

/* As torch.nn.functional.normalize. */
static void normalize(tensor vector) {
    double squares = 0;
    for (int64_t i = 0; i < vector.cols; i++) squares += pow(tensor_get(vector, 0, i), 2);
    const double length = fmax(sqrt(squares), 1e-12);
    for (int64_t i = 0; i < vector.cols; i++)
        tensor_set(vector, 0, i, tensor_get(vector, 0, i) / length);
}

static status store_vector(const struct writing *writing, tensor stored, tensor vector,
                           int64_t row) {
    const bool normalizes = writing->stream->settings->embed.normalize;
    if (normalizes || stored.type != vector.type) { /* The fast conversions are those of fp32. */
        tensor_convert(writing->wide, vector);
        if (normalizes) normalize(writing->wide);
        vector = writing->wide;
    }
    tensor_convert(stored, vector);
    if (is_finite(stored)) return OK;
    if (is_finite(vector))
        return settings_refuse(writing->stream->settings, "embed.dtype",
                               "a vector of row %" PRId64 " passes the range of %s. Choose a "
                               "wider embed.dtype.",
                               row, dtype_name(stored.type));
    return fail(STATUS_DIVERGED,
                "a vector of row %" PRId64 " is not finite. Try run.precision = \"fp32\"; if that "
                "does not help, the weights are damaged.",
                row);
}

static status write_record(const struct writing *writing, struct chunk_row *row, tensor vectors) {
    const struct vector_shape shape = writing->shape;
    tensor stored =
        tensor_of(NULL, shape.type, max_of(vectors.rows, shape.padded_length), shape.width);
    const size_t size = tensor_bytes(stored);
    row->record = (struct buffer){stored.data = memory_new(size + 1, 1), size, size + 1};
    for (int64_t i = 0; i < vectors.rows; i++)
        TRY(store_vector(writing, tensor_rows(stored, i, 1), tensor_rows(vectors, i, 1),
                         row->number));
    return OK;
}

static status encode_micro_batch(void *context, const struct micro_batch *micro, int64_t first) {
    const struct writing *writing = context;
    const bool keeps_tokens = writing->shape.is_ragged || writing->shape.padded_length;
    tensor vectors;
    TRY(embedding_encode(&vectors, &writing->stream->session, micro));
    for (int32_t i = 0; i < micro->row_count; i++) {
        struct chunk_row *row = &writing->chunk->rows[first + i];
        struct range own = {i, 1};
        if (keeps_tokens) {
            own = form_stored_positions(writing->form, row->examples.longest.source);
            own.first += micro->source.sequences.host_offsets[i];
        }
        TRY(write_record(writing, row, tensor_rows(vectors, own.first, own.count)));
    }
    return OK;
}

/* Points the chunk's examples at padded copies of their ids, which the caller frees. */
static int32_t *pad_examples(struct chunk *chunk, const struct form *form) {
    const int32_t length = form_encoded_length(form, 0);
    if (!length) return NULL;
    const int32_t pad_id = tokenizer_pad_id(form->encoding.tokenizer);
    int32_t *all = memory_new((size_t)(chunk->example_count * length), sizeof *all);
    for (int64_t i = 0; i < chunk->example_count; i++) {
        struct example *example = &chunk->examples[i];
        int32_t *ids = all + i * length;
        for (int32_t t = 0; t < length; t++)
            ids[t] = t < example->source_length ? example->source[t] : pad_id;
        if (form->padding == PADDING_MASKED) example->masked = length - example->source_length;
        example->source = ids;
        example->source_length = length;
    }
    return all;
}

status vectors_write_records(struct stream *stream, struct chunk *chunk, const struct form *form,
                             struct vector_shape shape) {
    AUTO_FREE int32_t *padded = pad_examples(chunk, form);
    for (int64_t i = 0; i < chunk->example_count; i++) {
        chunk->examples[i].unpooled.first = form->leading;
        chunk->examples[i].unpooled.last = form->trailing;
    }
    AUTO_FREE double *room = memory_new((size_t)shape.width, sizeof *room);
    const enum dtype wide = shape.type == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    struct writing writing = {stream, chunk, form, shape, tensor_of(room, wide, 1, shape.width)};
    return inference_run_batches(&stream->session, &stream->stopping, encode_micro_batch, &writing,
                                 chunk->examples, chunk->example_count, stream_progress(stream));
}
