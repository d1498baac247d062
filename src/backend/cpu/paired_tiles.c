/* paired_tiles.c: attention's small matmuls, and those of packed weights, with AVX-512's bf16
 * instruction, which adds two products to each lane. Once two neighbours along the inner side share
 * 32 bits, they pass through the fp32 code as one element. */
#include "backend/cpu/vector/prelude.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
#define TILE_STEP(a, b, sum) (vec) _mm512_dpbf16_ps(sum, (__m512bh)(a), (__m512bh)(b))
BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,avx2,fma")
#include "backend/cpu/vector/block_product.h"
#include "backend/cpu/vector/tiles.h"

enum { SIDE = 64, PAIRS = SIDE / 2 }; /* Of the blocks that are paired at a time. */

/* Rounds two vectors to bf16, and lays them end to end. */
INLINE __m512i join(vec first, vec second) { return (__m512i)_mm512_cvtne2ps_pbh(second, first); }

/* Each element of `to` pairs one of an even row of `from` with the one below it. */
static void pair_rows(struct matrix to, const float *from, int64_t stride, int64_t rows,
                      int64_t cols) {
    vec_bits alternate;
    for (uint32_t i = 0; i < LANES; i++) alternate[i] = i | (LANES + i) << 16;
    for (int64_t row = 0; row < rows; row += 2, from += 2 * stride) FOR_VECTORS(i, cols) {
            const vec below = row + 1 < rows ? load_floats(from + stride + i) : splat(0);
            const __m512i both = join(load_floats(from + i), below);
            store_floats(line_of(to, row / 2) + i,
                         (vec)_mm512_permutexvar_epi16((__m512i)alternate, both));
        }
}

/* A vector of a padded row of `count` elements, with zeros past them. */
INLINE vec load_within(const float *row, int64_t i, int64_t count) {
    return i < count ? keep_where(first_lanes(count - i), load_floats(row + i)) : splat(0);
}

/* Each element of `to` pairs one of an even column of `from` with the one after it. */
static void pair_columns(struct matrix to, const float *from, int64_t stride, int64_t rows,
                         int64_t cols) {
    for (int64_t row = 0; row < rows; row++, from += stride)
        for (int64_t i = 0; i < cols; i += 2 * LANES)
            store_floats(line_of(to, row) + i / 2,
                         (vec)join(load_within(from, i, cols), load_within(from, i + LANES, cols)));
}

static struct factor pair_factor(float *room, struct factor a, int64_t rows, int64_t inner) {
    const struct matrix along = {room, PAIRS}, across = {room, SIDE};
    if (a.inner_step == 1) {
        pair_columns(along, a.data, a.row_step, round_up(rows, TILE_ROWS), inner);
        return as_is(along);
    }
    pair_rows(across, a.data, a.inner_step, inner, rows);
    return transposed(across);
}

void cpu_multiply_paired_tiles(struct matrix c, struct factor a, struct matrix b,
                               struct sides sides, bool accumulate) {
    _Alignas(64) float a_room[SIDE * PAIRS], b_room[PAIRS * SIDE];
    const struct matrix b_pairs = {b_room, SIDE};
    REQUIRE(sides.rows <= SIDE);
    for (int64_t first = 0; first < sides.inner; first += SIDE, a.data += SIDE * a.inner_step) {
        const int64_t inner = min_of(SIDE, sides.inner - first);
        const struct factor a_pairs = pair_factor(a_room, a, sides.rows, inner);
        for (int64_t col = 0; col < sides.cols; col += SIDE) {
            const struct sides block = {sides.rows, min_of(SIDE, sides.cols - col),
                                        divide_up(inner, 2)};
            pair_rows(b_pairs, line_of(b, first) + col, b.stride, inner, block.cols);
            multiply_tiles((struct matrix){c.data + col, c.stride}, a_pairs, b_pairs, block,
                           accumulate || first > 0);
        }
    }
}

void cpu_multiply_bf16_pairs(const struct block_product *p) { multiply_block(p, false); }

END_TARGET
#endif
