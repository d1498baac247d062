/* matmul.h: chooses a matmul kernel, and has those that do without oneDNN. */
#pragma once
#include "backend/cpu/vector/layers.h"
#include "backend/cpu/vector/packing.h"

enum {
    /* Up to so many rows, repacking the weights as oneDNN does costs more than it gains. */
    FEW_ROWS = 6 * LANES,
    FEW_ROWS_WITH_BF16 = 12,
    WEIGHT_ROWS = 4,    /* Multiplied at a time. */
    STAGED_SIDE = 1024, /* Of the blocks of a matmul that is done on copies. */
    TILED_SIDE = 96,    /* Of the blocks of a matmul on tiles.h, in whole vectors. */
};

/* An odd number of cache lines, so that a column is spread over all sets of the cache. */
static int64_t staged_stride(int64_t cols) { return whole_lines(cols) | 16; }

static int64_t staged_block_floats(int64_t longest_side) {
    const int64_t side = min_of(longest_side, STAGED_SIDE);
    return side * staged_stride(side);
}

static int64_t matmul_scratch(const struct backend *backend, int64_t longest_side) {
    return (backend->compute == DTYPE_BF16 ? 3 : 2) * staged_block_floats(longest_side);
}

/* ---- Few rows times transposed weights: dot products, which read the weights once ---- */

INLINE void store_sums(const struct matmul *p, int64_t row, int64_t col, quad sums) {
    const struct span c = span_in(p->c, row, col, min_of(WEIGHT_ROWS, p->c.cols - col));
    sums *= (float)p->alpha;
    if (!c.is_bf16 && !p->accumulate && c.count == WEIGHT_ROWS) {
        memcpy(c.data, &sums, sizeof sums);
        return;
    }
    for (int i = 0; i < c.count; i++) {
        uint16_t *narrow = c.data;
        float *accum = c.data;
        if (c.is_bf16)
            narrow[i] = bf16_bits(sums[i] + (p->accumulate ? bf16_value(narrow[i]) : 0));
        else
            accum[i] = sums[i] + (p->accumulate ? accum[i] : 0);
    }
}

/* `rows` and `is_bf16` are constants in each use. The inner side is a whole number of vectors. */
INLINE void multiply_dots(const struct matmul *p, int64_t row, int64_t col, int rows,
                          bool is_bf16) {
    const int64_t size = is_bf16 ? 2 : 4, bytes = p->a.cols * size;
    const char *x[TILE_VECTORS], *weights[WEIGHT_ROWS];
    UNROLL for (int r = 0; r < rows; r++) x[r] = row_of(p->a, row + r).data;
    UNROLL for (int w = 0; w < WEIGHT_ROWS; w++) weights[w] =
        row_of(p->b, min_of(col + w, p->b.rows - 1)).data;
    /* The tiles of rows share the fetching of the next weights, so that memory is never idle. */
    const int64_t ahead = col + WEIGHT_ROWS * 2 <= p->b.rows ? WEIGHT_ROWS * p->b.stride * size : 0;
    const int64_t tiles = p->c.rows / TILE_VECTORS, turn = row / TILE_VECTORS;
    const int share = tiles >= 4 ? 1 << turn % 4 : tiles >= 2 ? 3 << turn % 2 * 2 : 15;

    vec sums[TILE_VECTORS][WEIGHT_ROWS] = {{{0}}};
    for (int64_t at = 0; at < bytes; at += LANES * size) {
        vec inputs[TILE_VECTORS];
        UNROLL for (int r = 0; r < rows; r++) inputs[r] = load_whole(x[r] + at, is_bf16);
        UNROLL for (int w = 0; w < WEIGHT_ROWS; w++) {
            if (share >> w & 1) __builtin_prefetch(weights[w] + at + ahead, 0, 2);
            const vec weight = load_whole(weights[w] + at, is_bf16);
            UNROLL for (int r = 0; r < rows; r++) sums[r][w] =
                multiply_add(inputs[r], weight, sums[r][w]);
        }
    }
    quad totals[TILE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) totals[r] = sum_four(sums[r]);
    for (int r = 0; r < rows; r++) store_sums(p, row + r, col, totals[r]);
}

INLINE void multiply_columns(const struct matmul *p, int64_t col, bool is_bf16) {
    int64_t row = 0;
    for (; row + TILE_VECTORS <= p->c.rows; row += TILE_VECTORS)
        multiply_dots(p, row, col, TILE_VECTORS, is_bf16);
    for (; row + 2 <= p->c.rows; row += 2) multiply_dots(p, row, col, 2, is_bf16);
    if (row < p->c.rows) multiply_dots(p, row, col, 1, is_bf16);
}

static void multiply_few_rows(const void *context, struct part part) {
    const struct matmul p = *(const struct matmul *)context;
    for (int64_t col = part.first * WEIGHT_ROWS; col < part.end * WEIGHT_ROWS; col += WEIGHT_ROWS) {
        if (p.a.type == DTYPE_BF16)
            multiply_columns(&p, col, true);
        else
            multiply_columns(&p, col, false);
    }
}

/* ---- fp32: on oneDNN, or on attention's tiles when oneDNN's threads are not ours ---- */

static tensor block_of(tensor x, bool is_transposed, struct range rows, struct range cols) {
    const struct range down = is_transposed ? cols : rows, across = is_transposed ? rows : cols;
    return tensor_cols(tensor_rows(x, down.first, down.count), across.first, across.count);
}

/* The side of a block: `most` from `first` on, or what is left of `total`. */
static struct range side_from(int64_t first, int64_t most, int64_t total) {
    return (struct range){first, min_of(most, total - first)};
}

/* Its copies are on the stack, because multiply_staged may hold the scratch memory. */
static void multiply_tiled_block(const struct matmul *p, struct range rows, struct range cols) {
    _Alignas(64) float copies[3][TILED_SIDE * TILED_SIDE];
    const struct matrix a = {copies[0], TILED_SIDE}, b = {copies[1], TILED_SIDE};
    const struct matrix sums = {copies[2], TILED_SIDE};
    const int64_t inner = p->transpose_a ? p->a.rows : p->a.cols;
    for (int64_t first = 0; first < inner; first += TILED_SIDE) {
        const struct range terms = side_from(first, TILED_SIDE, inner);
        const tensor right = block_of(p->b, p->transpose_b, terms, cols);
        pack(a, block_of(p->a, p->transpose_a, rows, terms));
        if (p->transpose_b)
            transpose(b, (struct matrix){right.data, right.stride}, right.rows, right.cols);
        else
            pack(b, right);
        multiply_tiles(sums, p->transpose_a ? transposed(a) : as_is(a), b,
                       (struct sides){rows.count, cols.count, terms.count}, first > 0);
    }
    for (int64_t row = 0; row < rows.count; row++) {
        float *c = span_in(p->c, rows.first + row, cols.first, cols.count).data;
        for (int64_t col = 0; col < cols.count; col++)
            c[col] = (float)p->alpha * line_of(sums, row)[col] + (p->accumulate ? c[col] : 0);
    }
}

static void multiply_tiled_blocks(const void *context, struct part part) {
    const struct matmul *p = context;
    const int64_t across = divide_up(p->c.cols, TILED_SIDE);
    for (int64_t block = part.first; block < part.end; block++)
        multiply_tiled_block(p, side_from(block / across * TILED_SIDE, TILED_SIDE, p->c.rows),
                             side_from(block % across * TILED_SIDE, TILED_SIDE, p->c.cols));
}

static void multiply_fp32(struct backend *backend, const struct matmul *p) {
    const struct cpu *cpu = backend->state;
    if (cpu->onednn)
        onednn_multiply_fp32(backend, p);
    else
        cpu_split(backend, divide_up(p->c.rows, TILED_SIDE) * divide_up(p->c.cols, TILED_SIDE),
                  (int64_t)TILED_SIDE * TILED_SIDE, multiply_tiled_blocks, p);
}

/* ---- Block by block on fp32 copies: for bf16, and for strides that slow oneDNN down ---- */

/* With AVX2, oneDNN reads the factors of a narrow matmul where they lie. If rows lie a multiple of
 * 512 bytes apart, they evict each other from the cache, and up to half the speed is lost. */
static bool thrashes_cache(const struct matmul *p) {
    if (VECTOR_BITS != 256 || p->transpose_b) return false;
    const bool is_narrow = 1.0 / (double)p->c.rows + 1.0 / (double)p->c.cols >= 0.0038;
    const bool repays_copying = min_of(p->c.rows, p->c.cols) >= 64;
    return p->b.stride % 128 == 0 && is_narrow && repays_copying;
}

static tensor staged(struct backend *backend, float *room, tensor x) {
    const tensor copy =
        tensor_cols(tensor_of(room, DTYPE_F32, x.rows, staged_stride(x.cols)), 0, x.cols);
    convert(backend, copy, x, (struct mask){0});
    return copy;
}

static void multiply_staged_block(struct backend *backend, const struct matmul *p, int64_t inner,
                                  struct range rows, struct range cols) {
    const int64_t longest = max_of(inner, max_of(rows.count, cols.count));
    float *a = cpu_scratch(backend, matmul_scratch(backend, longest));
    float *b = a + staged_block_floats(longest);
    const tensor c = block_of(p->c, false, rows, cols);
    struct matmul block = *p;
    block.c = c;
    if (c.type != DTYPE_F32) {
        block.c = tensor_of(b + staged_block_floats(longest), DTYPE_F32, c.rows, c.cols);
        if (p->accumulate) convert(backend, block.c, c, (struct mask){0});
    }
    for (int64_t first = 0; first < inner; first += STAGED_SIDE) {
        const struct range terms = side_from(first, STAGED_SIDE, inner);
        block.a = staged(backend, a, block_of(p->a, p->transpose_a, rows, terms));
        block.b = staged(backend, b, block_of(p->b, p->transpose_b, terms, cols));
        multiply_fp32(backend, &block);
        block.accumulate = true;
    }
    if (c.type != DTYPE_F32) convert(backend, c, block.c, (struct mask){0});
}

static void multiply_staged(struct backend *backend, const struct matmul *p, int64_t inner) {
    for (int64_t row = 0; row < p->c.rows; row += STAGED_SIDE)
        for (int64_t col = 0; col < p->c.cols; col += STAGED_SIDE)
            multiply_staged_block(backend, p, inner, side_from(row, STAGED_SIDE, p->c.rows),
                                  side_from(col, STAGED_SIDE, p->c.cols));
}

static void multiply(struct backend *backend, const struct matmul *p) {
    const struct cpu *cpu = backend->state;
    const int64_t inner = p->transpose_a ? p->a.rows : p->a.cols;
    const bool is_bf16 = p->a.type == DTYPE_BF16, native = is_bf16 && cpu->has_bf16;
    const bool few_rows = p->c.rows <= (native ? FEW_ROWS_WITH_BF16 : FEW_ROWS);
    if (tensor_is_empty(p->c) || (inner == 0 && p->accumulate)) return;
    if (inner == 0)
        for (int64_t row = 0; row < p->c.rows; row++) clear_span(row_of(p->c, row));
    else if (dtype_is_panels(p->b.type))
        multiply_packed(backend, p);
    else if (few_rows && !p->transpose_a && p->transpose_b && inner % LANES == 0)
        cpu_split(backend, divide_up(p->c.cols, WEIGHT_ROWS), WEIGHT_ROWS * inner,
                  multiply_few_rows, p);
    else if (!is_bf16 && !thrashes_cache(p))
        multiply_fp32(backend, p);
    else if (!native || !onednn_multiply_bf16(backend, p))
        multiply_staged(backend, p, inner);
}
