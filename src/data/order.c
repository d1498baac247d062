#include "data/order.h"

#include "base/random.h"
#include "base/tensor.h"

#include <math.h>

int64_t order_next_batch(struct example *rows, struct cursor *cursor, const struct dataset *dataset,
                         const struct settings *settings) {
    const uint64_t shuffle = random_bits((uint64_t)settings->run.seed, RANDOM_SHUFFLE);
    const uint64_t key = random_bits(shuffle, (uint64_t)cursor->epoch);
    const int64_t count = min_of(settings->train.batch_size, dataset->count - cursor->row);
    for (int64_t i = 0; i < count; i++) {
        const int64_t place = cursor->row + i;
        rows[i] = dataset_row(
            dataset, settings->data.shuffle ? random_permuted(key, place, dataset->count) : place);
    }
    cursor->row += count;
    if (cursor->row == dataset->count) *cursor = (struct cursor){cursor->epoch + 1, 0};
    return count;
}

int64_t order_total_steps(int64_t rows, const struct settings *settings) {
    if (settings->train.steps != SETTING_UNSET) return settings->train.steps;
    const double steps =
        settings->train.epochs * (double)divide_up(rows, settings->train.batch_size);
    return (int64_t)ceil(steps * (1 - 1e-15)); /* 1.1 epochs of 10 steps is 11, not 12. */
}
