/* global_blocks.h: the blocks of source tokens from which LongT5 makes its global tokens.
 *
 * A row of n tokens has n / size blocks, of which the last also takes the remainder. Blocks are
 * numbered through the micro-batch. */
#pragma once
#include "backend/ops.h"
#include "base/index_lists.h"

/* The arrays are in the back end's memory. */
struct global_blocks {
    struct sequences sequences; /* Each row's blocks. Their token_indices are negative. */
    const int32_t *of_tokens;   /* Or -1, as in a row that is shorter than a block. */
    const int32_t *order;       /* The tokens by block, then by position. */
};

/* The most entries that global_blocks_list adds for so many tokens in so many sequences. */
static inline int64_t global_blocks_room(int64_t tokens, int64_t sequences, int32_t size) {
    return size ? 2 * tokens + tokens / size + sequences + 1 : 0;
}

struct side;

/* Fills in source->blocks. Masked padding is in no block. */
void global_blocks_list(struct index_lists *lists, struct side *source, int32_t size);
