/* order.h: which rows make up each training batch.
 *
 * Training reads one endless stream of rows. The row at a position follows from the seed and that
 * position alone, so any grid resumes anywhere at once. Checkpoints rely on this very order. */
#pragma once
#include "data/batch/batch.h"
#include "data/mixture.h"

/* Where the next batch starts. */
struct cursor {
    int64_t epoch, row;
};

struct order {
    const struct mixture *mixture;
    uint64_t seed;
    int64_t batch_tokens; /* Or SETTING_UNSET. */
    struct batch_bounds bounds;
    uint32_t *cuts;   /* By task: its part, in 2^-32, of the rows that earlier tasks leave. */
    size_t last_task; /* Of those with training rows. It takes all that are left. */

    /* The last batch that was picked. */
    int64_t count;
    struct example *rows;
    struct pick *picks;
    struct permuted *shuffled;
    /* The last one that was made. */
    int64_t *task_rows; /* By task, over all replicas. */
    int32_t *ids;
    size_t id_capacity;
};

void order_create(struct order *order, const struct mixture *mixture,
                  const struct train_settings *train, uint64_t seed);
/* Accepts a zeroed order. */
void order_destroy(struct order *order);

/* Finds the lengths of the rows of the batch at `cursor`, returns their number, and moves the
 * cursor past them. No batch spans two epochs. */
int64_t order_pick_batch(struct order *order, struct cursor *cursor);
/* Starts to fetch the text of some of those rows from disk. */
void order_read_ahead(const struct order *order, struct own_rows own);
/* Gives them their ids. */
void order_make_rows(struct order *order, struct own_rows own);
/* The length of a run by the steps or epochs of `train`, rounded up to whole steps. It may pick
 * batches. */
int64_t order_total_steps(struct order *order, const struct train_settings *train);
