#include "data/batch/batch.h"

#include "base/index_lists.h"
#include "base/memory.h"
#include "data/batch/deal.h"
#include "data/batch/vectors.h"

#include <stdlib.h>
#include <string.h>

/* A batch and the arrays that it points to. */
struct staging {
    struct index_lists lists;
    struct batch batch;
};

struct batcher {
    struct batch_plan plan;
    struct backend *backend;
    struct staging stagings[2];
    int turn;
    struct deal deal;
    int64_t *sort_keys;
};

struct batcher *batcher_create(const struct batch_plan *plan, struct backend *backend) {
    struct batcher *batcher = memory_new(1, sizeof *batcher);
    batcher->plan = *plan;
    batcher->backend = backend;
    for (size_t i = 0; i < COUNT_OF(batcher->stagings); i++)
        batcher->stagings[i].batch.micros =
            memory_new((size_t)plan->micro_count, sizeof(struct micro_batch));
    deal_create(&batcher->deal, &batcher->plan);
    const int64_t tokens = max_of(plan->tokens.source, plan->tokens.target);
    batcher->sort_keys =
        memory_new((size_t)round_up(tokens, backend->token_multiple), sizeof(int64_t));
    return batcher;
}

void batcher_destroy(struct batcher *batcher) {
    if (!batcher) return;
    for (size_t i = 0; i < COUNT_OF(batcher->stagings); i++)
        free(batcher->stagings[i].batch.micros);
    deal_destroy(&batcher->deal);
    free(batcher->sort_keys);
    free(batcher);
}

void batcher_lay_out(struct batcher *batcher, struct arena *device, struct arena *pinned) {
    const struct batch_plan *plan = &batcher->plan;
    const int64_t source = round_up(plan->tokens.source, batcher->backend->token_multiple);
    const int64_t target = round_up(plan->tokens.target, batcher->backend->token_multiple);
    /* Each side's ids, token indices, order and offsets; the labels; and the list of rows. */
    int64_t count = plan->micro_count * (3 * source + 4 * target + 4) + 3 * plan->rows +
                    vector_lists_size(plan);
    if (plan->further_targets)
        count += plan->rows * (plan->further_targets + 1) + 2 * (int64_t)plan->micro_count;
    if (plan->masks_padding) count += 4 * plan->rows + 6 * (int64_t)plan->micro_count;
    count += global_blocks_room(plan->micro_count * source,
                                2 * plan->rows + 3 * (int64_t)plan->micro_count,
                                plan->global_block_size);
    if (plan->is_contrastive)
        count += global_blocks_room(plan->micro_count * target,
                                    plan->rows * (1 + plan->further_targets) +
                                        3 * (int64_t)plan->micro_count,
                                    plan->global_block_size);
    for (size_t i = 0; i < COUNT_OF(batcher->stagings); i++) {
        batcher->stagings[i].lists.host = arena_tensor(pinned, DTYPE_I32, 1, count);
        batcher->stagings[i].lists.device = arena_tensor(device, DTYPE_I32, 1, count);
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

static int32_t count_further_targets(const struct micro_batch *micro, const struct example *rows) {
    int32_t count = 0;
    for (int32_t i = 0; i < micro->row_count; i++) {
        const struct example row = rows[micro->batch_rows[i]];
        for (int32_t t = 1; t < row.target_length; t++) count += row.target[t] < 0;
    }
    return count;
}

/* Returns where the next row's labels go. */
static int32_t *add_targets(const struct side_writer *writer, int32_t *labels, struct example row,
                            int32_t first_index, int32_t start_id) {
    int32_t first = 0;
    do {
        const int32_t end = (int32_t)min_of(example_target_end(row, first), row.target_length);
        int32_t *inputs = add_row(writer, end - first, first_index + first);
        for (int32_t t = first; t < end; t++, labels++) {
            *inputs++ = t > first ? labels[-1] : start_id;
            *labels = row.target[t] < 0 ? ~row.target[t] : row.target[t];
        }
        first = end;
    } while (first < row.target_length);
    return labels;
}

static void join_targets(struct index_lists *lists, struct micro_batch *micro,
                         const struct example *rows) {
    struct sequences *by_row = &micro->target.by_row;
    *by_row = micro->target.sequences;
    by_row->count = micro->source.sequences.count;
    int32_t *offsets = index_lists_add(lists, &by_row->offsets, by_row->count + 1);
    by_row->host_offsets = offsets;
    offsets[0] = 0;
    for (int32_t i = 0; i < micro->row_count; i++) {
        const int32_t length = rows[micro->batch_rows[i]].target_length;
        offsets[i + 1] = offsets[i] + length;
        by_row->longest = (int32_t)max_of(by_row->longest, length);
    }
    offsets[by_row->count] = by_row->tokens;
}

static void mask_padding(struct index_lists *lists, struct micro_batch *micro,
                         const struct example *rows) {
    struct side *side = &micro->source;
    const struct sequences whole = side->sequences;
    side->queries = side->keys = whole;
    side->queries.count = side->keys.count = 2 * whole.count;
    int32_t *queries = index_lists_add(lists, &side->queries.offsets, side->queries.count + 1);
    int32_t *keys = index_lists_add(lists, &side->keys.offsets, side->keys.count + 1);
    side->queries.host_offsets = queries;
    side->keys.host_offsets = keys;
    *queries++ = *keys++ = 0;
    for (int32_t i = 0; i < whole.count; i++) {
        const int32_t end = whole.host_offsets[i + 1];
        *queries++ = end;
        *keys++ = end - (i < micro->row_count ? rows[micro->batch_rows[i]].masked : 0);
        *queries++ = *keys++ = end;
    }
}

static void pack(const struct batcher *batcher, struct index_lists *lists,
                 struct micro_batch *micro, const struct bin *bin, const struct example *rows) {
    const int64_t source_tokens = round_up(bin->source_tokens, batcher->backend->token_multiple);
    const int64_t target_tokens = round_up(bin->target_tokens, batcher->backend->token_multiple);
    const bool pads = source_tokens > bin->source_tokens || target_tokens > bin->target_tokens;
    const int32_t count = micro->row_count + pads;
    micro->further_targets = batcher->plan.further_targets ? count_further_targets(micro, rows) : 0;
    const struct side_writer source = begin_side(lists, &micro->source, count, source_tokens);
    const struct side_writer target =
        begin_side(lists, &micro->target, count + micro->further_targets, target_tokens);
    int32_t *labels = index_lists_add(lists, &micro->labels, target_tokens);

    for (int32_t i = 0; i < micro->row_count; i++) {
        const struct example row = rows[micro->batch_rows[i]];
        const struct lengths first_index = batcher->deal.token_indices[micro->batch_rows[i]];
        memcpy(add_row(&source, row.source_length, first_index.source), row.source,
               (size_t)row.source_length * sizeof(int32_t));
        labels = add_targets(&target, labels, row, first_index.target, batcher->plan.start_id);
    }
    if (pads) {
        add_padding_row(&source, source_tokens);
        add_padding_row(&target, target_tokens);
        for (int64_t t = bin->target_tokens; t < target_tokens; t++) *labels++ = NO_LABEL;
    }
    if (batcher->plan.is_contrastive) /* The encoder reads documents as they are, not shifted. */
        memcpy(target.ids, labels - target_tokens, (size_t)bin->target_tokens * sizeof *labels);
    if (micro->further_targets) join_targets(lists, micro, rows);
    if (batcher->plan.is_forward_only) return;
    sort_by_id(&source, batcher->sort_keys);
    sort_by_id(&target, batcher->sort_keys);
}

struct own_rows batcher_deal(struct batcher *batcher, const struct example *rows, int64_t count) {
    REQUIRE(count <= batcher->plan.rows);
    deal_rows(&batcher->deal, rows, (int32_t)count);
    return batcher->deal.own;
}

const struct batch *batcher_pack(struct batcher *batcher, const struct example *rows) {
    const struct deal *deal = &batcher->deal;
    struct staging *staging = &batcher->stagings[batcher->turn ^= 1];
    struct batch *batch = &staging->batch;
    struct micro_batch *micros = batch->micros;
    *batch = deal->totals;
    batch->micro_count = batcher->plan.micro_count;
    batch->micros = micros;
    struct index_lists *lists = &staging->lists;
    int32_t *own = index_lists_add(lists, NULL, deal->own.count);
    memcpy(own, deal->own.rows, (size_t)deal->own.count * sizeof *own);
    for (int i = 0; i < batch->micro_count; i++) {
        const struct bin *bin = deal_own_bin(deal, i);
        micros[i].batch_rows = own;
        micros[i].row_count = bin->rows;
        own += bin->rows;
        pack(batcher, lists, &micros[i], bin, rows);
        if (batcher->plan.masks_padding) mask_padding(lists, &micros[i], rows);
        if (batcher->plan.global_block_size)
            global_blocks_list(lists, &micros[i].source, batcher->plan.global_block_size);
        if (batcher->plan.global_block_size && batcher->plan.is_contrastive)
            global_blocks_list(lists, &micros[i].target, batcher->plan.global_block_size);
    }
    if (batcher->plan.pools) vector_lists_add(lists, batch, &batcher->plan, rows);
    OP(batcher->backend, upload, lists->device.data, lists->host.data, index_lists_end(lists));
    return batch;
}

const struct batch *batcher_build(struct batcher *batcher, const struct example *rows,
                                  int64_t count) {
    batcher_deal(batcher, rows, count);
    return batcher_pack(batcher, rows);
}
