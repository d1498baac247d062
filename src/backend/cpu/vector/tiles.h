/* tiles.h: products of small fp32 matrices that are already in cache, for attention. */
#pragma once
#include "backend/cpu/vector/span.h"

enum { TILE_ROWS = 4 };

/* Padded to whole tiles: a multiple of TILE_ROWS rows and of LANES columns. */
struct matrix {
    float *data;
    int64_t stride;
};

/* The left factor, which is read one element at a time and so may lie either way. */
struct factor {
    const float *data;
    int64_t row_step, inner_step;
};

INLINE float *line_of(struct matrix m, int64_t row) { return m.data + row * m.stride; }

INLINE struct matrix rows_from(struct matrix m, int64_t row) {
    return (struct matrix){line_of(m, row), m.stride};
}

INLINE struct factor as_is(struct matrix m) { return (struct factor){m.data, m.stride, 1}; }
INLINE struct factor transposed(struct matrix m) { return (struct factor){m.data, 1, m.stride}; }

struct sides {
    int64_t rows, cols, inner;
};

/* One strip of columns. `vectors`, its width, is a constant in each use. */
INLINE void multiply_strip(struct matrix c, struct factor a, struct matrix b, struct sides sides,
                           bool accumulate, int vectors) {
    for (int64_t row = 0; row < sides.rows; row += TILE_ROWS) {
        vec sums[TILE_ROWS][TILE_VECTORS];
        UNROLL for (int r = 0; r < TILE_ROWS; r++) UNROLL for (int64_t v = 0; v < vectors; v++)
            sums[r][v] = accumulate ? load_floats(line_of(c, row + r) + v * LANES) : splat(0);
        const float *left = a.data + row * a.row_step, *right = b.data;
        for (int64_t k = 0; k < sides.inner; k++, left += a.inner_step, right += b.stride) {
            vec loaded[TILE_VECTORS];
            UNROLL for (int64_t v = 0; v < vectors; v++) loaded[v] = load_floats(right + v * LANES);
            UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                const vec x = splat(left[r * a.row_step]);
                UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
                    multiply_add(x, loaded[v], sums[r][v]);
            }
        }
        UNROLL for (int r = 0; r < TILE_ROWS; r++) UNROLL for (int64_t v = 0; v < vectors; v++)
            store_floats(line_of(c, row + r) + v * LANES, sums[r][v]);
    }
}

/* c = a b, plus c when accumulating. It reads and writes the padding of the rows and columns. */
static void multiply_tiles(struct matrix c, struct factor a, struct matrix b, struct sides sides,
                           bool accumulate) {
    for (int64_t left = divide_up(sides.cols, LANES); left > 0;) {
        const int64_t vectors = left >= TILE_VECTORS ? TILE_VECTORS : min_of(left, 2);
        if (vectors == TILE_VECTORS)
            multiply_strip(c, a, b, sides, accumulate, TILE_VECTORS);
        else if (vectors == 2)
            multiply_strip(c, a, b, sides, accumulate, 2);
        else
            multiply_strip(c, a, b, sides, accumulate, 1);
        c.data += vectors * LANES;
        b.data += vectors * LANES;
        left -= vectors;
    }
}

static void clear_rows(struct matrix m, int64_t first, int64_t end) {
    clear_span(floats_at(line_of(m, first), (end - first) * m.stride));
}

/* Copies x into a matrix, with zeros in the padding. */
static void pack(struct matrix to, tensor x) {
    for (int64_t row = 0; row < x.rows; row++)
        scale_span(floats_at(line_of(to, row), round_up(x.cols, LANES)), 1, row_of(x, row));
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
