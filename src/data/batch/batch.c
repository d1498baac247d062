#include "data/batch/batch.h"

#include "base/index_lists.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* A batch and the arrays that it points to. */
struct staging {
    struct index_lists lists;
    struct batch batch;
};

struct costed_row {
    double cost;
    int32_t row;
};

/* One micro-batch of one DP rank. */
struct bin {
    double cost;
    int64_t source_tokens, target_tokens;
};

struct batcher {
    struct batch_plan plan;
    struct backend *backend;
    struct staging stagings[2];
    int turn;
    struct costed_row *by_cost;
    struct bin *bins;
    int32_t *bin_of;               /* By row. */
    struct lengths *token_indices; /* By row: its first tokens' indices in the whole batch. */
    int64_t *sort_keys;
};

double row_cost_of(struct row_cost cost, struct lengths lengths) {
    const double s = lengths.source, t = lengths.target;
    return s * (cost.s + s * cost.s_s) + t * (cost.t + t * cost.t_t + s * cost.s_t);
}

static int bin_count(const struct batch_plan *plan) { return plan->replicas * plan->micro_count; }

/* While a row is unassigned, some bin holds fewer than rows / bins rows, so the longest row fits
 * it. Likewise, fewer than half of the bins can hold over 2 tokens / bins of either side's tokens,
 * so some bin is within that on both sides. */
struct lengths batch_tokens_needed(struct batch_bounds bounds, int bins) {
    const int64_t rows = divide_up(bounds.rows, bins);
    const int64_t by_rows[] = {rows * bounds.longest.source, rows * bounds.longest.target};
    const struct lengths all = bounds.tokens;
    const int64_t by_tokens[] = {
        min_of(all.source, divide_up(2 * (int64_t)all.source, bins) + bounds.longest.source),
        min_of(all.target, divide_up(2 * (int64_t)all.target, bins) + bounds.longest.target)};
    const bool tokens_are_tighter =
        all.source && by_tokens[0] + by_tokens[1] < by_rows[0] + by_rows[1];
    const int64_t *needed = tokens_are_tighter ? by_tokens : by_rows;
    return (struct lengths){(int32_t)needed[0], (int32_t)needed[1]};
}

struct batcher *batcher_create(const struct batch_plan *plan, struct backend *backend) {
    struct batcher *batcher = memory_new(1, sizeof *batcher);
    batcher->plan = *plan;
    batcher->backend = backend;
    for (size_t i = 0; i < COUNT_OF(batcher->stagings); i++)
        batcher->stagings[i].batch.micros =
            memory_new((size_t)plan->micro_count, sizeof(struct micro_batch));
    const size_t rows = (size_t)plan->rows;
    const int64_t tokens = max_of(plan->tokens.source, plan->tokens.target);
    batcher->by_cost = memory_new(rows, sizeof *batcher->by_cost);
    batcher->bins = memory_new((size_t)bin_count(plan), sizeof *batcher->bins);
    batcher->bin_of = memory_new(rows, sizeof *batcher->bin_of);
    batcher->token_indices = memory_new(rows, sizeof *batcher->token_indices);
    batcher->sort_keys =
        memory_new((size_t)round_up(tokens, backend->token_multiple), sizeof(int64_t));
    return batcher;
}

void batcher_destroy(struct batcher *batcher) {
    if (!batcher) return;
    for (size_t i = 0; i < COUNT_OF(batcher->stagings); i++)
        free(batcher->stagings[i].batch.micros);
    free(batcher->by_cost);
    free(batcher->bins);
    free(batcher->bin_of);
    free(batcher->token_indices);
    free(batcher->sort_keys);
    free(batcher);
}

void batcher_lay_out(struct batcher *batcher, struct arena *device, struct arena *pinned) {
    const struct batch_plan *plan = &batcher->plan;
    const int64_t source = round_up(plan->tokens.source, batcher->backend->token_multiple);
    const int64_t target = round_up(plan->tokens.target, batcher->backend->token_multiple);
    /* Each side's ids, token indices, order and offsets; the labels; and the list of rows. */
    const int64_t count = plan->micro_count * (3 * source + 4 * target + 4) + 3 * plan->rows;
    for (size_t i = 0; i < COUNT_OF(batcher->stagings); i++) {
        batcher->stagings[i].lists.host = arena_tensor(pinned, DTYPE_I32, 1, count);
        batcher->stagings[i].lists.device = arena_tensor(device, DTYPE_I32, 1, count);
    }
}

static int costlier_first(const void *left, const void *right) {
    const struct costed_row *a = left, *b = right;
    if (a->cost != b->cost) return a->cost > b->cost ? -1 : 1;
    return a->row - b->row;
}

static struct bin *lightest_with_room(const struct batcher *batcher, struct example row) {
    const struct batch_plan *plan = &batcher->plan;
    struct bin *lightest = NULL;
    for (struct bin *bin = batcher->bins; bin < batcher->bins + bin_count(plan); bin++) {
        const bool has_room = bin->source_tokens + row.source_length <= plan->tokens.source &&
                              bin->target_tokens + row.target_length <= plan->tokens.target;
        if (has_room && (!lightest || bin->cost < lightest->cost)) lightest = bin;
    }
    REQUIRE(lightest);
    return lightest;
}

/* Costliest first, each row goes to the lightest bin. Every rank finds the same assignment. */
static void assign(struct batcher *batcher, const struct example *rows, int32_t count) {
    qsort(batcher->by_cost, (size_t)count, sizeof *batcher->by_cost, costlier_first);
    memset(batcher->bins, 0, (size_t)bin_count(&batcher->plan) * sizeof *batcher->bins);
    for (const struct costed_row *next = batcher->by_cost; next < batcher->by_cost + count;
         next++) {
        const struct example row = rows[next->row];
        struct bin *bin = lightest_with_room(batcher, row);
        bin->cost += next->cost;
        bin->source_tokens += row.source_length;
        bin->target_tokens += row.target_length;
        batcher->bin_of[next->row] = (int32_t)(bin - batcher->bins);
    }
}

static void count_tokens(struct batcher *batcher, struct batch *batch, const struct example *rows) {
    for (int32_t i = 0; i < batch->rows; i++) {
        const struct lengths lengths = {rows[i].source_length, rows[i].target_length};
        batcher->token_indices[i] =
            (struct lengths){(int32_t)batch->source_tokens, (int32_t)batch->target_tokens};
        batcher->by_cost[i] = (struct costed_row){row_cost_of(batcher->plan.cost, lengths), i};
        batch->source_tokens += lengths.source;
        batch->target_tokens += lengths.target;
        batch->cost += batcher->by_cost[i].cost;
    }
}

/* The host's side of a `struct side` that is being filled. */
struct side_writer {
    struct side *side;
    int32_t *offsets, *ids, *token_indices, *order;
};

static struct side_writer begin_side(struct index_lists *lists, struct side *side, int32_t rows,
                                     int64_t tokens) {
    *side = (struct side){0};
    struct side_writer writer = {.side = side};
    writer.offsets = index_lists_add(lists, &side->sequences.offsets, rows + 1);
    writer.ids = index_lists_add(lists, &side->ids, tokens);
    writer.token_indices = index_lists_add(lists, &side->sequences.token_indices, tokens);
    writer.order = index_lists_add(lists, &side->order, tokens);
    writer.offsets[0] = 0;
    side->sequences.host_offsets = writer.offsets;
    side->host_token_indices = writer.token_indices;
    return writer;
}

/* Returns where the row's ids go. */
static int32_t *add_row(const struct side_writer *writer, int32_t length, int32_t first_index) {
    struct sequences *sequences = &writer->side->sequences;
    const int32_t first = sequences->tokens;
    for (int32_t i = 0; i < length; i++) writer->token_indices[first + i] = first_index + i;
    sequences->tokens += length;
    sequences->longest = (int32_t)max_of(sequences->longest, length);
    writer->offsets[++sequences->count] = sequences->tokens;
    return writer->ids + first;
}

static void add_padding_row(const struct side_writer *writer, int64_t up_to) {
    const int32_t length = (int32_t)up_to - writer->side->sequences.tokens;
    memset(add_row(writer, length, 0), 0, (size_t)length * sizeof(int32_t));
}

static int ascending(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static void sort_by_id(const struct side_writer *writer, int64_t *keys) {
    const int32_t tokens = writer->side->sequences.tokens;
    for (int32_t i = 0; i < tokens; i++) keys[i] = (int64_t)writer->ids[i] << 32 | i;
    qsort(keys, (size_t)tokens, sizeof *keys, ascending);
    for (int32_t i = 0; i < tokens; i++) writer->order[i] = (int32_t)(keys[i] & INT32_MAX);
}

static void list_rows(const struct batcher *batcher, struct staging *staging,
                      struct micro_batch *micro, int bin) {
    micro->batch_rows = index_lists_add(&staging->lists, NULL, 0);
    micro->row_count = 0;
    for (int32_t row = 0; row < staging->batch.rows; row++) {
        if (batcher->bin_of[row] != bin) continue;
        *index_lists_add(&staging->lists, NULL, 1) = row;
        micro->row_count++;
    }
}

static void pack(const struct batcher *batcher, struct index_lists *lists,
                 struct micro_batch *micro, const struct bin *bin, const struct example *rows) {
    const int64_t source_tokens = round_up(bin->source_tokens, batcher->backend->token_multiple);
    const int64_t target_tokens = round_up(bin->target_tokens, batcher->backend->token_multiple);
    const bool pads = source_tokens > bin->source_tokens || target_tokens > bin->target_tokens;
    const int32_t count = micro->row_count + pads;
    const struct side_writer source = begin_side(lists, &micro->source, count, source_tokens);
    const struct side_writer target = begin_side(lists, &micro->target, count, target_tokens);
    int32_t *labels = index_lists_add(lists, &micro->labels, target_tokens);

    for (int32_t i = 0; i < micro->row_count; i++) {
        const struct example row = rows[micro->batch_rows[i]];
        const struct lengths first_index = batcher->token_indices[micro->batch_rows[i]];
        memcpy(add_row(&source, row.source_length, first_index.source), row.source,
               (size_t)row.source_length * sizeof(int32_t));
        int32_t *inputs = add_row(&target, row.target_length, first_index.target);
        for (int32_t t = 0; t < row.target_length; t++) {
            inputs[t] = t ? row.target[t - 1] : batcher->plan.start_id;
            *labels++ = row.target[t];
        }
    }
    if (pads) {
        add_padding_row(&source, source_tokens);
        add_padding_row(&target, target_tokens);
        for (int64_t t = bin->target_tokens; t < target_tokens; t++) *labels++ = NO_LABEL;
    }
    sort_by_id(&source, batcher->sort_keys);
    sort_by_id(&target, batcher->sort_keys);
}

const struct batch *batcher_build(struct batcher *batcher, const struct example *rows,
                                  int64_t count) {
    const struct batch_plan *plan = &batcher->plan;
    REQUIRE(count <= plan->rows);
    struct staging *staging = &batcher->stagings[batcher->turn ^= 1];
    struct batch *batch = &staging->batch;
    *batch =
        (struct batch){.rows = count, .micro_count = plan->micro_count, .micros = batch->micros};
    struct index_lists *lists = &staging->lists;
    count_tokens(batcher, batch, rows);
    assign(batcher, rows, (int32_t)count);
    for (int i = 0; i < plan->micro_count; i++) {
        const int bin = i * plan->replicas + plan->replica;
        list_rows(batcher, staging, &batch->micros[i], bin);
        pack(batcher, lists, &batch->micros[i], &batcher->bins[bin], rows);
    }
    OP(batcher->backend, upload, lists->device.data, lists->host.data, index_lists_end(lists));
    return batch;
}
