#include "data/order.h"

#include "base/memory.h"
#include "base/permutation.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_THREADED_ROWS = 64, SPARE_LONGEST_TARGETS = 8 };
static const double spare_targets = 1.5;

/* A row of a task, in one of the task's own epochs. */
struct pick {
    const struct task *task;
    int64_t row;
    uint64_t noise_key;
    size_t offset; /* Where in order->ids a chunk and its row are made. */
};

static int32_t shortest_source(const struct task *task) {
    if (task->objective.count) return task->objective.shortest_source;
    const int32_t shortest = stats_length(&cache_summary(task->cache)->stats, STATS_SOURCE, 0);
    return (int32_t)min_of(shortest, task->data->max_source_tokens);
}

static double targets_per_source_token(const struct task *task) {
    const struct objective *objective = &task->objective;
    if (objective->count) return (double)objective->longest.target / objective->longest.source;
    const struct cache_summary *summary = cache_summary(task->cache);
    return (double)summary->target_tokens / (double)(summary->tokens - summary->target_tokens);
}

/* Memory is laid out ahead, so a batch of source tokens also needs limits on its rows and targets.
 * They are wide enough to be rarely met. */
static struct batch_bounds bounds_of(const struct mixture *mixture,
                                     const struct train_settings *train) {
    struct batch_bounds bounds = {.rows = train->batch_size,
                                  .longest = mixture_longest(mixture),
                                  .mean = mixture_mean(mixture)};
    mixture_bound_documents(&bounds, mixture);
    if (train->batch_tokens == SETTING_UNSET) return bounds;
    const int64_t tokens = max_of(train->batch_tokens, bounds.longest.source);
    int64_t shortest = tokens;
    double ratio = 0;
    for (const struct task *t = mixture->tasks;
         mixture->rows && t < mixture->tasks + mixture->count; t++) {
        if (!t->cache) continue;
        shortest = min_of(shortest, shortest_source(t));
        ratio = fmax(ratio, targets_per_source_token(t));
    }
    bounds.rows = tokens / shortest + (int64_t)mixture->count; /* A task's last chunk is shorter. */
    if (mixture->rows) bounds.rows = min_of(bounds.rows, mixture->rows);
    const double targets =
        spare_targets * ratio * (double)tokens + SPARE_LONGEST_TARGETS * bounds.longest.target;
    bounds.tokens = (struct lengths){(int32_t)tokens, (int32_t)fmin(targets, INT32_MAX)};
    return bounds;
}

void order_create(struct order *order, const struct mixture *mixture,
                  const struct train_settings *train, uint64_t seed) {
    const struct batch_bounds bounds = bounds_of(mixture, train);
    *order = (struct order){
        .mixture = mixture,
        .seed = seed,
        .batch_tokens = train->batch_tokens,
        .bounds = bounds,
        .cuts = memory_new(mixture->count, sizeof *order->cuts),
        .rows = memory_new((size_t)bounds.rows, sizeof *order->rows),
        .task_rows = memory_new(mixture->count, sizeof *order->task_rows),
        .picks = memory_new((size_t)bounds.rows, sizeof *order->picks),
        .shuffled = memory_new((size_t)bounds.rows, sizeof *order->shuffled),
    };
    double left = 0;
    for (size_t i = mixture->count; mixture->rows && i-- > 0;) {
        if (!mixture->tasks[i].cache) continue;
        if (left == 0) order->last_task = i;
        left += mixture->tasks[i].share;
        order->cuts[i] = (uint32_t)fmin(round(mixture->tasks[i].share / left * 0x1p32), UINT32_MAX);
    }
}

void order_destroy(struct order *order) {
    free(order->cuts);
    free(order->rows);
    free(order->task_rows);
    free(order->picks);
    free(order->shuffled);
    free(order->ids);
}

/* positions * cut / 2^32, rounded to nearest, without overflow. */
static int64_t part_of(int64_t positions, uint32_t cut) {
    const uint64_t high = (uint64_t)positions >> 32, low = (uint64_t)positions & UINT32_MAX;
    return (int64_t)(high * cut + ((low * cut + (UINT64_C(1) << 31)) >> 32));
}

/* Each task in turn takes evenly spaced positions from those that are left, so its shares are exact
 * and its own position needs no counting. Turns the stream's `position` into the task's. */
static size_t task_at(const struct order *order, int64_t *position) {
    size_t task = 0;
    for (; task < order->last_task; task++) {
        const int64_t taken_before = part_of(*position, order->cuts[task]);
        const bool takes = part_of(*position + 1, order->cuts[task]) > taken_before;
        *position = takes ? taken_before : *position - taken_before;
        if (takes) break;
    }
    return task;
}

static uint64_t epoch_key(const struct order *order, enum random_use use, size_t task,
                          int64_t epoch) {
    const uint64_t key = random_bits(order->seed, use);
    return random_bits(key, (uint64_t)task << 48 | (uint64_t)epoch);
}

static struct range chunk_of(const struct pick *pick) {
    const int64_t length = pick->task->objective.chunk_length, first = pick->row * length;
    return (struct range){first, min_of(length, cache_summary(pick->task->cache)->tokens - first)};
}

/* An objective's row has no ids yet. */
static struct example outline_of(const struct pick *pick) {
    const struct task *task = pick->task;
    if (!task->objective.count) return cache_row(task->cache, pick->row);
    const struct lengths lengths =
        objective_lengths(&task->objective, pick->noise_key, (int32_t)chunk_of(pick).count);
    return (struct example){.source_length = lengths.source, .target_length = lengths.target};
}

/* Fills `picks` from a position of the stream on. Picking many rows at once is faster, and lets the
 * disk fetch their lengths side by side. */
static void pick_rows(struct order *order, struct pick *picks, int64_t first, int64_t count) {
    int64_t shuffled = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t position = first + i;
        const size_t index = task_at(order, &position);
        const struct task *task = &order->mixture->tasks[index];
        const int64_t epoch = position / task->rows, row = position % task->rows;
        picks[i] = (struct pick){task, row, epoch_key(order, RANDOM_NOISE, index, epoch), 0};
        if (task->data->shuffle)
            order->shuffled[shuffled++] =
                (struct permuted){epoch_key(order, RANDOM_SHUFFLE, index, epoch), row, task->rows};
    }
    permute_all(order->shuffled, shuffled);
    shuffled = 0;
    for (struct pick *pick = picks; pick < picks + count; pick++) {
        if (pick->task->data->shuffle) pick->row = order->shuffled[shuffled++].index;
        if (pick->task->subset) pick->row = pick->task->subset[pick->row];
        pick->noise_key = random_bits(pick->noise_key, (uint64_t)pick->row); /* From the epoch's. */
        if (!pick->task->objective.count) cache_read_ahead_lengths(pick->task->cache, pick->row);
    }
}

/* A batch has at least one row, however long. */
int64_t order_pick_batch(struct order *order, struct cursor *cursor) {
    const struct mixture *mixture = order->mixture;
    const struct batch_bounds bounds = order->bounds;
    const int64_t most_rows = min_of(bounds.rows, mixture->rows - cursor->row);
    int64_t count = 0, picked = 0, sources = 0, targets = 0;
    for (; count < most_rows; count++) {
        if (count == picked) {
            const int64_t fitting = bounds.tokens.source
                                        ? (order->batch_tokens - sources) / bounds.longest.source
                                        : most_rows;
            picked = min_of(count + max_of(1, fitting), most_rows);
            pick_rows(order, order->picks + count,
                      cursor->epoch * mixture->rows + cursor->row + count, picked - count);
        }
        order->rows[count] = outline_of(&order->picks[count]);
        if (!bounds.tokens.source) continue;
        sources += order->rows[count].source_length;
        targets += order->rows[count].target_length;
        if (count > 0 && (sources > order->batch_tokens || targets > bounds.tokens.target)) break;
    }
    cursor->row += count;
    if (cursor->row == mixture->rows) *cursor = (struct cursor){cursor->epoch + 1, 0};
    return order->count = count;
}

void order_read_ahead(const struct order *order, struct own_rows own) {
    for (const int32_t *row = own.rows; row < own.rows + own.count; row++) {
        const struct pick *pick = &order->picks[*row];
        if (pick->task->objective.count)
            cache_read_ahead_tokens(pick->task->cache, chunk_of(pick));
        else
            cache_read_ahead_row(order->rows[*row]);
    }
}

static struct example row_of(const struct order *order, const struct pick *pick) {
    const struct task *task = pick->task;
    if (!task->objective.count) return cache_row(task->cache, pick->row);
    const struct range chunk = chunk_of(pick);
    int32_t *ids = order->ids + pick->offset;
    cache_copy_tokens(task->cache, ids, chunk);
    return objective_apply(&task->objective, ids + chunk.count, pick->noise_key, ids,
                           (int32_t)chunk.count);
}

void order_make_rows(struct order *order, struct own_rows own) {
    const struct mixture *mixture = order->mixture;
    for (size_t i = 0; i < mixture->count; i++) order->task_rows[i] = 0;
    for (int64_t i = 0; i < order->count; i++)
        order->task_rows[order->picks[i].task - mixture->tasks]++;
    size_t offset = 0;
    for (const int32_t *row = own.rows; row < own.rows + own.count; row++) {
        const struct objective *objective = &order->picks[*row].task->objective;
        order->picks[*row].offset = offset;
        if (objective->count)
            offset += (size_t)(objective->chunk_length + objective->longest.source +
                               objective->longest.target);
    }
    order->ids = memory_reserve(order->ids, &order->id_capacity, offset, sizeof *order->ids);
#pragma omp parallel for num_threads(mixture->data->workers) if (own.count >= LEAST_THREADED_ROWS)
    for (int32_t i = 0; i < own.count; i++)
        order->rows[own.rows[i]] = row_of(order, &order->picks[own.rows[i]]);
}

/* 1.1 epochs of 10 steps is 11, not 12. */
static int64_t whole_units(double epochs, int64_t per_epoch) {
    return (int64_t)ceil(epochs * (double)per_epoch * (1 - 1e-15));
}

int64_t order_total_steps(struct order *order, const struct train_settings *train) {
    if (train->steps != SETTING_UNSET) return train->steps;
    const int64_t rows = order->mixture->rows;
    if (!order->bounds.tokens.source)
        return whole_units(train->epochs, divide_up(rows, order->bounds.rows));
    int64_t steps = 0;
    const int64_t end = whole_units(train->epochs, rows);
    for (struct cursor cursor = {0}; cursor.epoch * rows + cursor.row < end; steps++)
        order_pick_batch(order, &cursor);
    return steps;
}
