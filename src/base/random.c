#include "base/random.h"

#include <math.h>

enum { FEISTEL_ROUNDS = 8 };

double random_uniform(uint64_t key, uint64_t index) {
    return ((double)(random_bits(key, index) >> 12) + 0.5) * 0x1p-52;
}

double random_normal(uint64_t key, uint64_t index) {
    const uint64_t bits = random_bits(key, index);
    const double radius = ((double)(bits >> 32) + 0.5) * 0x1p-32;
    const double turn = (double)(bits & UINT32_MAX) * 0x1p-32;
    return sqrt(-2 * log(radius)) * cos(2 * M_PI * turn);
}

/* A Feistel network permutes the next power of four; values past `count` are sent through again. */
int64_t random_permuted(uint64_t key, int64_t index, int64_t count) {
    unsigned half_bits = 2;
    while ((INT64_C(1) << (2 * half_bits)) < count) half_bits++;
    const uint64_t half_mask = (UINT64_C(1) << half_bits) - 1;
    uint64_t value = (uint64_t)index;
    do {
        uint64_t left = value >> half_bits, right = value & half_mask;
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
            const uint64_t mixed = random_bits(key, right * FEISTEL_ROUNDS + round);
            const uint64_t next = (left + mixed) & half_mask;
            left = right;
            right = next;
        }
        value = left << half_bits | right;
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}
