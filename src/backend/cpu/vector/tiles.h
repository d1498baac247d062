/* tiles.h: matmuls of small fp32 matrices that are already in cache, for attention. */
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

/* c = a b, plus c when accumulating. It reads and writes the padding of the rows and columns. */
typedef void tile_product(struct matrix c, struct factor a, struct matrix b, struct sides sides,
                          bool accumulate);

#if VECTOR_BITS == 512
/* Rounds both factors to bf16. For up to 64 rows. */
tile_product cpu_multiply_paired_tiles;
#endif

/* One strip of columns. `vectors`, its width, is a constant in each use. */
INLINE void multiply_strip(struct matrix c, struct factor a, struct matrix b, struct sides sides,
                           bool accumulate, int vectors) {
    for (int64_t row = 0; row < sides.rows; row += TILE_ROWS) {
        vec sums[TILE_ROWS][TILE_VECTORS];
        UNROLL for (int r = 0; r < TILE_ROWS; r++) UNROLL for (int64_t v = 0; v < vectors; v++)
            sums[r][v] = splat(0);
        const float *left = a.data + row * a.row_step, *right = b.data;
        for (int64_t k = 0; k < sides.inner; k++, left += a.inner_step, right += b.stride) {
            vec loaded[TILE_VECTORS];
            UNROLL for (int64_t v = 0; v < vectors; v++) loaded[v] = load_floats(right + v * LANES);
            UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                const vec x = splat(left[r * a.row_step]);
                UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
                    TILE_STEP(x, loaded[v], sums[r][v]);
            }
        }
        /* c is added last: a long run of like terms, as of pad tokens, would round all one way. */
        UNROLL for (int r = 0; r < TILE_ROWS; r++) UNROLL for (int64_t v = 0; v < vectors; v++) {
            float *at = line_of(c, row + r) + v * LANES;
            store_floats(at, accumulate ? load_floats(at) + sums[r][v] : sums[r][v]);
        }
    }
}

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
