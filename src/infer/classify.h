/* classify.h: predict under data.choices, which picks the likeliest for each row of a stream. */
#pragma once
#include "infer/stream.h"

extern const struct stream_methods classify_methods;
/* What a stream that has been checked needs on so many ranks. */
struct requirements classify_requirements(const struct stream *stream, int ranks);
