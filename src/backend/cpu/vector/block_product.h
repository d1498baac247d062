/* block_product.h: the innermost loops of a matmul with packed weights, for each of their types. */
#pragma once
#include "backend/cpu/vector/span.h"

enum { STRIP_VECTORS = VECTOR_BITS == 512 ? 4 : 2 };

/* add_byte_products adds to each lane the four products of w's bytes and x's. Where it leaves w's
 * offset of 128 in them, a sum starts from the row's correction. */
#if defined WITH_VNNI

enum { INT8_TILE_ROWS = 6, NEEDS_CORRECTION = true };

INLINE vec_bool add_byte_products(vec_bool sum, vec_bool w, vec_bool x) {
    /* With the intrinsic, GCC 12 copies each sum to another register and back. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    return sum;
}

#elif VECTOR_BITS == 256

enum { INT8_TILE_ROWS = 4, NEEDS_CORRECTION = false };

/* Moving w's sign to x keeps both factors within 127, so that no pair of products saturates. */
INLINE vec_bool add_byte_products(vec_bool sum, vec_bool w, vec_bool x) {
    const __m256i weights = (__m256i)((vec_bits)w ^ 0x80808080);
    const __m256i pairs =
        _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8((__m256i)x, weights));
    return sum + (vec_bool)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

#else

enum { INT8_TILE_ROWS = 4, NEEDS_CORRECTION = true };

typedef int16_t vec_shorts __attribute__((vector_size(4 * LANES)));

INLINE vec_bool sum_halves(vec_shorts x) {
    return ((vec_bool)((vec_bits)x << 16) >> 16) + ((vec_bool)x >> 16);
}

INLINE vec_bool add_byte_products(vec_bool sum, vec_bool w, vec_bool x) {
    const vec_shorts even = ((vec_shorts)w & 255) * ((vec_shorts)((vec_bits)x << 8) >> 8);
    const vec_shorts odd = ((vec_shorts)w >> 8 & 255) * ((vec_shorts)x >> 8);
    return sum + sum_halves(even) + sum_halves(odd);
}

#endif

INLINE vec_bool splat_word(const float *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word + (vec_bool){0};
}

INLINE vec_bool load_words(const float *from) {
    vec_bool words;
    memcpy(&words, from, sizeof words);
    return words;
}

/* Some rows, with one strip of a block's columns. */
struct block_tile {
    float *totals;
    const float *before; /* What the totals start from. */
    const float *x, *w;
    const float *ahead; /* A line from here on is prefetched for each word. */
    int64_t words;
};

#define FOR_TILE_ROWS(r, rows) UNROLL_BY(6) for (int64_t r = 0; r < (rows); r++)
#define FOR_STRIP(v) UNROLL for (int64_t v = 0; v < STRIP_VECTORS; v++)

/* In both, `rows` is a constant in each use. */
INLINE void multiply_float_tile(struct block_tile t, int rows) {
    vec sums[6][STRIP_VECTORS];
    FOR_TILE_ROWS(r, rows) FOR_STRIP(v) sums[r][v] = splat(0);
    for (int64_t k = 0; k < t.words; k++) {
        vec weights[STRIP_VECTORS];
        __builtin_prefetch(t.ahead + 16 * k, 0, 2);
        FOR_STRIP(v) weights[v] = load_floats(t.w + k * PANEL_ROWS + v * LANES);
        FOR_TILE_ROWS(r, rows) {
            const vec x = (vec)splat_word(t.x + r * BLOCK_WORDS + k);
            FOR_STRIP(v) sums[r][v] = TILE_STEP(x, weights[v], sums[r][v]);
        }
    }
    FOR_TILE_ROWS(r, rows) FOR_STRIP(v) {
        const int64_t at = r * PANEL_ROWS + v * LANES;
        store_floats(t.totals + at, load_floats(t.before + at) + sums[r][v]);
    }
}

INLINE void multiply_int8_tile(struct block_tile t, int rows) {
    vec_bool sums[6][STRIP_VECTORS];
    FOR_TILE_ROWS(r, rows)
    FOR_STRIP(v)
    sums[r][v] = NEEDS_CORRECTION ? splat_word(t.x + r * INT8_RECORD_WORDS + RECORD_CORRECTION)
                                  : (vec_bool){0};
    for (int64_t k = 0; k < INT8_BLOCK_WORDS; k++) {
        vec_bool weights[STRIP_VECTORS];
        __builtin_prefetch(t.ahead + 16 * k, 0, 2);
        FOR_STRIP(v) weights[v] = load_words(t.w + (1 + k) * PANEL_ROWS + v * LANES);
        FOR_TILE_ROWS(r, rows) {
            const vec_bool x = splat_word(t.x + r * INT8_RECORD_WORDS + k);
            FOR_STRIP(v) sums[r][v] = add_byte_products(sums[r][v], weights[v], x);
        }
    }
    vec scales[STRIP_VECTORS];
    FOR_STRIP(v) scales[v] = load_floats(t.w + v * LANES);
    FOR_TILE_ROWS(r, rows) {
        const float scale = t.x[r * INT8_RECORD_WORDS + RECORD_SCALE];
        FOR_STRIP(v) {
            const int64_t at = r * PANEL_ROWS + v * LANES;
            store_floats(t.totals + at,
                         multiply_add(__builtin_convertvector(sums[r][v], vec), scale * scales[v],
                                      load_floats(t.before + at)));
        }
    }
}

INLINE void multiply_block_tile(const struct block_product *p, int64_t row, int64_t strip,
                                const float *ahead, int rows, bool is_int8) {
    static const float no_sums[6 * PANEL_ROWS] = {0};
    float *totals = p->sums + row * PANEL_ROWS + strip;
    const struct block_tile tile = {totals,
                                    p->accumulate ? totals : no_sums,
                                    p->records +
                                        row * (is_int8 ? (int)INT8_RECORD_WORDS : (int)BLOCK_WORDS),
                                    p->block + strip,
                                    ahead,
                                    p->words};
    if (is_int8)
        multiply_int8_tile(tile, rows);
    else
        multiply_float_tile(tile, rows);
}

/* The first four tiles each prefetch a quarter of a later block, so that memory is never idle. */
INLINE void multiply_block(const struct block_product *product, bool is_int8) {
    const struct block_product p = *product;
    const int most = is_int8 ? INT8_TILE_ROWS : 6;
    const float *ahead = p.ahead, *last = p.ahead + 3 * 16 * p.words;
    for (int64_t strip = 0; strip < PANEL_ROWS; strip += (int64_t)STRIP_VECTORS * LANES)
        for (int64_t row = 0; row < p.rows; ahead += ahead < last ? 16 * p.words : 0) {
            const int64_t left = p.rows - row;
            const int rows = left >= most ? most : left >= 4 ? 4 : left >= 2 ? 2 : 1;
            if (rows == 6)
                multiply_block_tile(&p, row, strip, ahead, 6, is_int8);
            else if (rows == 4)
                multiply_block_tile(&p, row, strip, ahead, 4, is_int8);
            else if (rows == 2)
                multiply_block_tile(&p, row, strip, ahead, 2, is_int8);
            else
                multiply_block_tile(&p, row, strip, ahead, 1, is_int8);
            row += rows;
        }
}
