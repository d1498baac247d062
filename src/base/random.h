/* random.h: the counter-based generator. A value is a pure function of a key and an index, so
 * there is no state to save and no grid changes it. Checkpoints rely on these exact functions. */
#pragma once
#include <stdint.h>

#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#else
#define PORTABLE static inline
#endif

/* What a stream is for: the first index derived from the run's seed. */
enum random_use { RANDOM_INIT, RANDOM_SHUFFLE, RANDOM_DROPOUT, RANDOM_SAMPLE, RANDOM_NOISE };

PORTABLE uint64_t random_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

/* 64 random bits, which also serve as the key of a further stream. */
PORTABLE uint64_t random_bits(uint64_t key, uint64_t index) {
    return random_mix(random_mix(key) + (index + 1) * 0x9e3779b97f4a7c15u);
}

/* Uniform in (0, 1). */
double random_uniform(uint64_t key, uint64_t index);
/* Normal, with mean 0 and deviation 1. */
double random_normal(uint64_t key, uint64_t index);
/* Element `index` of a permutation of 0 .. count - 1, with no table. */
int64_t random_permuted(uint64_t key, int64_t index, int64_t count);
