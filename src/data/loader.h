/* loader.h: gives one rank its part of each training batch. It learns only the lengths of other
 * ranks' rows. It deals one batch ahead, so that the token cache has a step's time to fetch this
 * rank's next rows from disk. */
#pragma once
#include "data/order.h"

struct loader {
    struct order *order; /* Only the loader may use these two from its start on. */
    struct batcher *batcher;
    struct cursor cursor; /* Past the batch that was given last. */
    struct own_rows own;  /* These two are of the batch that is dealt. */
    struct cursor after_dealt;
};

struct loader loader_start(struct order *order, struct batcher *batcher, struct cursor cursor);
/* The batch lasts as batcher_build's does. */
const struct batch *loader_next(struct loader *loader);
