/* vector.h: vectors of floats, as wide as VECTOR_BITS says. They are the compiler's own, so the
 * usual operators work; only what those cannot say is written for each instruction set. */
#pragma once
#include "backend/cpu/vector/prelude.h"

#ifndef VECTOR_BITS
#define VECTOR_BITS 128
#endif

#ifndef TILE_STEP
#define TILE_STEP multiply_add /* What the loops of a matmul repeat. */
#endif

#ifdef __SANITIZE_ADDRESS__ /* Checks in every copy of a loop would take minutes to compile. */
#define INLINE static inline
#define UNROLL_BY(count)
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL_BY(count) PRAGMA(GCC unroll count)
#endif
#define UNROLL UNROLL_BY(4) /* Keeps a small array of vectors in registers. */

enum { LANES = VECTOR_BITS / 32 };

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t vec_bool __attribute__((vector_size(4 * LANES))); /* What a comparison gives. */
typedef uint32_t vec_bits __attribute__((vector_size(4 * LANES)));
typedef uint16_t vec_halves __attribute__((vector_size(2 * LANES)));
typedef float quad __attribute__((vector_size(16)));

INLINE vec splat(float x) { return x - (vec){0}; }

INLINE vec choose(vec_bool which, vec yes, vec no) {
    return (vec)((which & (vec_bool)yes) | (~which & (vec_bool)no));
}

/* Each set has:
 *     multiply_add(a, b, c)   a b + c
 *     larger(a, b)            b if either is NaN
 *     root(x), any(which), widen(halves)
 *     sum_four(v)             the sum of the lanes of each of four vectors */
#if VECTOR_BITS > 128

INLINE quad sum_four_256(__m256 a, __m256 b, __m256 c, __m256 d) {
    const __m256 sums = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    return _mm256_castps256_ps128(sums) + _mm256_extractf128_ps(sums, 1);
}

#endif
#if VECTOR_BITS == 512

enum { TILE_VECTORS = 4 }; /* Four rows of so many sums, and their operands, fill the registers. */

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec larger(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec root(vec x) { return _mm512_sqrt_ps(x); }
INLINE bool any(vec_bool which) { return _mm512_movepi32_mask((__m512i)which) != 0; }
INLINE vec_bits widen(vec_halves x) { return (vec_bits)_mm512_cvtepu16_epi32((__m256i)x); }
INLINE __m256 fold(vec x) { return _mm512_castps512_ps256(x) + _mm512_extractf32x8_ps(x, 1); }
INLINE quad sum_four(const vec *v) {
    return sum_four_256(fold(v[0]), fold(v[1]), fold(v[2]), fold(v[3]));
}

#elif VECTOR_BITS == 256

enum { TILE_VECTORS = 3 };

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec larger(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec root(vec x) { return _mm256_sqrt_ps(x); }
INLINE bool any(vec_bool which) { return _mm256_movemask_ps((vec)which) != 0; }
INLINE vec_bits widen(vec_halves x) { return (vec_bits)_mm256_cvtepu16_epi32((__m128i)x); }
INLINE quad sum_four(const vec *v) { return sum_four_256(v[0], v[1], v[2], v[3]); }

#else

enum { TILE_VECTORS = 2 };

INLINE vec multiply_add(vec a, vec b, vec c) { return a * b + c; }
INLINE vec larger(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec root(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE bool any(vec_bool which) { return which[0] | which[1] | which[2] | which[3]; }
INLINE vec_bits widen(vec_halves x) { return __builtin_convertvector(x, vec_bits); }
INLINE quad sum_four(const vec *v) {
    quad sums = {0};
    UNROLL for (int i = 0; i < 4; i++) sums += (quad){v[0][i], v[1][i], v[2][i], v[3][i]};
    return sums;
}

#endif

INLINE float sum_of(vec x) { return sum_four((const vec[]){x, x, x, x})[0]; }

/* For lanes that are not NaN. */
INLINE float largest_of(vec x) {
#if VECTOR_BITS == 512
    return _mm512_reduce_max_ps(x);
#else
    float largest = x[0];
    for (int i = 1; i < LANES; i++) largest = x[i] > largest ? x[i] : largest;
    return largest;
#endif
}

INLINE vec_bool larger_integers(vec_bool a, vec_bool b) {
    for (int i = 0; i < LANES; i++) a[i] = a[i] > b[i] ? a[i] : b[i];
    return a;
}

#if VECTOR_BITS == 512

INLINE int32_t largest_integer(vec_bool x) { return _mm512_reduce_max_epi32((__m512i)x); }
INLINE int32_t sum_integers(vec_bool x) { return _mm512_reduce_add_epi32((__m512i)x); }

#else

INLINE int32_t largest_integer(vec_bool x) {
    int32_t largest = x[0];
    for (int i = 1; i < LANES; i++) largest = x[i] > largest ? x[i] : largest;
    return largest;
}

INLINE int32_t sum_integers(vec_bool x) {
    int32_t sum = 0;
    for (int i = 0; i < LANES; i++) sum += x[i];
    return sum;
}

#endif

INLINE vec keep_where(vec_bool which, vec x) { return (vec)(which & (vec_bool)x); }

/* For x up to 88. It is 0 from -88 down, and keeps NaN. */
INLINE vec exponential(vec x) {
    const float rounder = 0x1.8p23f + 127; /* Leaves a biased exponent in the lowest bits. */
    const float ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f;
    x = larger(splat(-88), x);
    const vec shifted = multiply_add(x, splat((float)M_LOG2E), splat(rounder));
    const vec power = shifted - rounder;
    const vec r = multiply_add(power, splat(-ln2_low), multiply_add(power, splat(-ln2_high), x));
    /* The minimax polynomial of exp over +-ln(2) / 2, good to 1.1e-7. */
    vec sum = multiply_add(splat(8.28929059e-3f), r, splat(4.18978221e-2f));
    sum = multiply_add(sum, r, splat(1.66676521e-1f));
    sum = multiply_add(sum, r, splat(4.99991506e-1f));
    sum = multiply_add(sum, r, splat(9.99999701e-1f));
    return multiply_add(sum, r, splat(1)) * (vec)((vec_bits)shifted << 23);
}

/* Near 0, where the quotient would lose its digits, Taylor's series is good to 5e-8. */
INLINE vec hyperbolic_tangent(vec x) {
    const vec square = x * x, decay = exponential(-2 * larger(x, -x));
    vec sum = multiply_add(splat(62.0f / 2835), square, splat(-17.0f / 315));
    sum = multiply_add(sum, square, splat(2.0f / 15));
    sum = multiply_add(sum, square, splat(-1.0f / 3));
    const vec far = (1 - decay) / (1 + decay);
    return choose(square < 0.09f, multiply_add(sum * square, x, x), choose(x < 0, -far, far));
}

/* ---- Whole vectors in memory of any alignment ---- */

INLINE vec load_floats(const float *from) {
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store_floats(float *to, vec x) { memcpy(to, &x, sizeof x); }

/* For lanes from -127 to 127. */
INLINE void store_int8(int8_t *to, vec_bool x) {
#if VECTOR_BITS == 512
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)x));
#elif VECTOR_BITS == 256
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x),
                                           _mm256_extracti128_si256((__m256i)x, 1));
    _mm_storel_epi64((void *)to, _mm_packs_epi16(shorts, shorts));
#else
    for (int i = 0; i < LANES; i++) to[i] = (int8_t)x[i];
#endif
}

INLINE vec load_bf16(const uint16_t *from) {
    vec_halves x;
    memcpy(&x, from, sizeof x);
    return (vec)(widen(x) << 16);
}

INLINE void store_bf16(uint16_t *to, vec x) {
    const vec_bits bits = (vec_bits)x, nearest_even = bits + 0x7fff + (bits >> 16 & 1);
    /* NOLINTNEXTLINE(misc-redundant-expression): it finds NaN, which becomes all ones. */
    const vec_bits rounded = nearest_even | (vec_bits)(x != x);
    const vec_halves halves = __builtin_convertvector(rounded >> 16, vec_halves);
    memcpy(to, &halves, sizeof halves);
}

/* ---- dropout_keeps and dropout_noise, for a vector of codes against one ---- */

INLINE vec_bits code_products(const uint32_t *codes, uint32_t code) {
    vec_bits others;
    memcpy(&others, codes, sizeof others);
    return others * code;
}

INLINE vec_bool dropout_keeps_lanes(const uint32_t *codes, uint32_t code, uint32_t threshold) {
    return code_products(codes, code) >= threshold;
}

INLINE vec dropout_noise_lanes(const uint32_t *codes, uint32_t code) {
    return __builtin_convertvector((vec_bool)(code_products(codes, code) >> 8), vec) * 0x1p-23f - 1;
}
