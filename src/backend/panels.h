/* panels.h: weights that no longer change, packed in the order in which the cpu back end's matmul
 * reads them.
 *
 * A word is 32 bits of a row: one fp32 value, two bf16 or four int8. A panel holds PANEL_ROWS rows,
 * as lines that have one word of each row. The lines of a block are summed in registers. An int8
 * block starts with a line of fp32 scales, and its values are stored plus 128.
 *
 * Such a tensor has a DTYPE_*_PANELS type and the weight's rows and columns. Its stride counts
 * words, and a view of it starts at a panel and has all columns. Only `pack_weights`, `multiply`,
 * `multiply_heads`, `embed` and `pick_logits` take one. */
#pragma once
#include "base/tensor.h"

enum {
    PANEL_ROWS = 64,
    BLOCK_WORDS = 128,
    /* So many columns share a scale, which confines an outlier's harm to them. */
    INT8_BLOCK_COLS = 128,
    INT8_BLOCK_WORDS = INT8_BLOCK_COLS / 4,
};

static inline bool dtype_is_panels(enum dtype type) { return type >= DTYPE_F32_PANELS; }

/* A view with no memory yet. */
static inline tensor panels_of(enum dtype type, int64_t rows, int64_t cols) {
    const int64_t int8_words = divide_up(cols, INT8_BLOCK_COLS) * (1 + INT8_BLOCK_WORDS);
    const tensor panels = {NULL, type, rows, cols,
                           type == DTYPE_INT8_PANELS   ? int8_words
                           : type == DTYPE_BF16_PANELS ? divide_up(cols, 2)
                                                       : cols};
    return panels;
}

/* Its memory, for copying. */
static inline tensor panels_words(tensor panels) {
    return tensor_of(panels.data, DTYPE_I32, round_up(panels.rows, PANEL_ROWS), panels.stride);
}
