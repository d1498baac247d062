/* resized.h: a model's weights, with more rows for the tokens that were added to its vocabulary. */
#pragma once
#include "param/weight_reader.h"

struct growth {
    int32_t old_rows;
    int32_t trained_rows; /* The first of those, which the old tokenizer had entries for. */
    uint64_t seed;
};

/* Takes over `old`. New rows depend only on the old ones, the seed and their place. */
struct weight_reader *weights_resized(struct weight_reader *old, struct growth growth);
