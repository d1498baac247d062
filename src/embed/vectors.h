/* vectors.h: encodes a chunk's rows, and makes each row's record of its vectors. */
#pragma once
#include "embed/form.h"
#include "embed/vector_file.h"
#include "infer/stream.h"

/* Collective over all ranks. */
status vectors_write_records(struct stream *stream, struct chunk *chunk, const struct form *form,
                             struct vector_shape shape);
