/* subset.c: the rows of data.train_subset are those whose sources have the lowest keys. So a
 * smaller subset lies inside a larger one, no grid changes it, and all subsets share one token
 * cache. */
#include "data/mixture.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/stop.h"

#include <xxhash.h>

enum { BIN_BITS = 16, BINS = 1 << BIN_BITS, WORD_BITS = 64 };

/* A pretraining objective's rows are chunks of running text, which have no sources to compare. */
static status make_keys(uint64_t *keys, const struct task *task, struct range own, uint64_t seed) {
    const uint64_t stream =
        random_bits(random_bits(seed, RANDOM_SHUFFLE), UINT64_MAX); /* No epoch's. */
    for (int64_t i = 0; i < own.count; i++) {
        if (i % BINS == 0) TRY(stop_check());
        uint64_t identity = (uint64_t)(own.first + i);
        if (!task->objective.count) {
            const struct example row = cache_row(task->cache, own.first + i);
            identity = XXH64(row.source, (size_t)row.source_length * sizeof *row.source, 0);
        }
        keys[i] = random_bits(stream, identity);
    }
    return OK;
}

/* The key at place `wanted` among all ranks' keys, by a radix select. */
static uint64_t select_key(const uint64_t *keys, int64_t count, int64_t wanted,
                           const struct grid *grid) {
    uint64_t found = 0, known = 0;
    for (int shift = WORD_BITS - BIN_BITS; shift >= 0; shift -= BIN_BITS) {
        AUTO_FREE int64_t *bins = memory_new(BINS, sizeof *bins);
        for (int64_t i = 0; i < count; i++)
            if ((keys[i] & known) == found) bins[(keys[i] >> shift) % BINS]++;
        grid_host_all_reduce(grid, GRID_ALL, bins, BINS, MPI_INT64_T, MPI_SUM);
        uint64_t bin = 0;
        while (bins[bin] < wanted) wanted -= bins[bin++];
        found |= bin << shift;
        known |= (uint64_t)(BINS - 1) << shift;
    }
    return found;
}

status task_draw_subset(struct task *task, const struct grid *grid, int64_t wanted, uint64_t seed) {
    const struct range own =
        range_share(task->all_rows, grid_size(grid, GRID_ALL), grid_rank(grid, GRID_ALL));
    AUTO_FREE uint64_t *keys = memory_new((size_t)own.count, sizeof *keys);
    TRY(grid_agree_patiently(grid, make_keys(keys, task, own, seed)));
    const uint64_t last = select_key(keys, own.count, wanted, grid);

    const int64_t words = divide_up(task->all_rows, WORD_BITS);
    AUTO_FREE uint64_t *taken = memory_new((size_t)words, sizeof *taken);
    for (int64_t row = own.first; row < own.first + own.count; row++)
        taken[row / WORD_BITS] |= (uint64_t)(keys[row - own.first] <= last) << row % WORD_BITS;
    grid_host_all_reduce(grid, GRID_ALL, taken, (int)words, MPI_UINT64_T, MPI_BOR);
    size_t count = 0;
    for (int64_t i = 0; i < words; i++) count += (size_t)__builtin_popcountll(taken[i]);
    task->subset = memory_new(count, sizeof *task->subset);
    task->rows = 0;
    for (int64_t row = 0; row < task->all_rows; row++)
        if (taken[row / WORD_BITS] >> row % WORD_BITS & 1) task->subset[task->rows++] = row;
    return OK;
}
