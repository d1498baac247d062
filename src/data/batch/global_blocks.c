#include "data/batch/global_blocks.h"

#include "data/batch/batch.h"

/* Where padding is masked, every second one is a row's padding. */
static const struct sequences *keys_of(const struct side *source) {
    return source->keys.count ? &source->keys : &source->sequences;
}

static struct sequences count_blocks(struct index_lists *lists, const struct side *source,
                                     int32_t size) {
    const struct sequences *rows = keys_of(source);
    struct sequences blocks = {.count = rows->count, .longest = rows->longest / size};
    int32_t *offsets = index_lists_add(lists, &blocks.offsets, rows->count + 1);
    blocks.host_offsets = offsets;
    offsets[0] = 0;
    for (int32_t row = 0; row < rows->count; row++) {
        const bool is_padding = source->keys.count && row % 2;
        const int32_t length = rows->host_offsets[row + 1] - rows->host_offsets[row];
        offsets[row + 1] = offsets[row] + (is_padding ? 0 : length / size);
    }
    blocks.tokens = offsets[rows->count];

    /* For LoRA's dropout: the same on every grid, and apart from those of all real tokens. */
    int32_t *indices = index_lists_add(lists, &blocks.token_indices, rows->tokens / size);
    for (int32_t block = 0; block < rows->tokens / size; block++) indices[block] = -1;
    for (int32_t row = 0; row < rows->count; row++)
        for (int32_t i = 0; i < offsets[row + 1] - offsets[row]; i++)
            indices[offsets[row] + i] =
                INT32_MIN + source->host_token_indices[rows->host_offsets[row]] + i;
    return blocks;
}

void global_blocks_list(struct index_lists *lists, struct side *source, int32_t size) {
    const struct sequences *rows = keys_of(source);
    struct global_blocks *blocks = &source->blocks;
    blocks->sequences = count_blocks(lists, source, size);
    const int32_t *offsets = blocks->sequences.host_offsets;
    int32_t *of_tokens = index_lists_add(lists, &blocks->of_tokens, rows->tokens);
    for (int32_t row = 0; row < rows->count; row++) {
        const int32_t first = rows->host_offsets[row], last_block = offsets[row + 1] - 1;
        for (int32_t t = first; t < rows->host_offsets[row + 1]; t++)
            of_tokens[t] = last_block < offsets[row]
                               ? -1
                               : (int32_t)min_of(offsets[row] + (t - first) / size, last_block);
    }
    int32_t *order = index_lists_add(lists, &blocks->order, rows->tokens);
    for (int32_t t = 0; t < rows->tokens; t++)
        if (of_tokens[t] < 0) *order++ = t;
    for (int32_t t = 0; t < rows->tokens; t++)
        if (of_tokens[t] >= 0) *order++ = t;
}
