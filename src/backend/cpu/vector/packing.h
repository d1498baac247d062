/* packing.h: copies between tensors and the padded fp32 matrices of tiles.h. */
#pragma once
#include "backend/cpu/vector/tiles.h"

static void clear_rows(struct matrix m, int64_t first, int64_t end) {
    clear_span(floats_at(line_of(m, first), (end - first) * m.stride));
}

/* Copies x into a matrix, with zeros in the padding. */
static void pack(struct matrix to, tensor x) {
    enum { AHEAD = 12 };
    for (int64_t row = 0; row < x.rows; row++) {
        if (row + AHEAD < x.rows) prefetch_span(row_of(x, row + AHEAD));
        scale_span(floats_at(line_of(to, row), round_up(x.cols, LANES)), 1, row_of(x, row));
    }
    clear_rows(to, x.rows, round_up(x.rows, TILE_ROWS));
}

static void unpack(tensor x, struct matrix from) {
    for (int64_t row = 0; row < x.rows; row++)
        scale_span(row_of(x, row), 1, floats_at(line_of(from, row), round_up(x.cols, LANES)));
}

/* `from` has `rows` and `cols`. The rows of `to` are padded with zeros to whole vectors. */
static void transpose(struct matrix to, struct matrix from, int64_t rows, int64_t cols) {
    for (int64_t col = 0; col < cols; col++) {
        float *line = line_of(to, col);
        store_floats(line + (rows - 1) / LANES * LANES, splat(0));
        for (int64_t row = 0; row < rows; row++) line[row] = line_of(from, row)[col];
    }
}
