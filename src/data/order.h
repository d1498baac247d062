/* order.h: which rows make up each training batch. Checkpoints rely on exactly this order. */
#pragma once
#include "data/dataset.h"

/* Where the next batch starts. */
struct cursor {
    int64_t epoch, row;
};

/* Writes the batch at `cursor` and returns its size: train.batch_size, or what is left of the
 * epoch. Moves the cursor past it. */
int64_t order_next_batch(struct example *rows, struct cursor *cursor, const struct dataset *dataset,
                         const struct settings *settings);
/* The run's length: train.steps, or train.epochs rounded up to whole steps. */
int64_t order_total_steps(int64_t rows, const struct settings *settings);
