#include "base/random.h"

#include "base/permutation.h"

#include <math.h>

double random_uniform(uint64_t key, uint64_t index) {
    return ((double)(random_bits(key, index) >> 12) + 0.5) * 0x1p-52;
}

double random_normal(uint64_t key, uint64_t index) {
    const uint64_t bits = random_bits(key, index);
    const double radius = ((double)(bits >> 32) + 0.5) * 0x1p-32;
    const double turn = (double)(bits & UINT32_MAX) * 0x1p-32;
    return sqrt(-2 * log(radius)) * cos(2 * M_PI * turn);
}

int64_t random_permuted(uint64_t key, int64_t index, int64_t count) {
    struct permuted item = {key, index, count};
    permute_all(&item, 1);
    return item.index;
}
