// half.cpp: conversions of half precision, by the bits. The product's host code does them by value.
#include "cuda_fp16.h"

namespace {

constexpr uint32_t SIGN = 0x8000, INFINITE = 0x7c00, LEAST_NORMAL = 0x400;
constexpr uint32_t REBIAS = (127 - 15) << 23, DROPPED_BITS = 13;

uint32_t size_bits(float size) {
    if (size >= 65520) return INFINITE;
    // Floats just above a half are 2^-24 apart, as the subnormals are.
    if (size < 0x1p-14f) return __float_as_uint(size + 0.5f) - __float_as_uint(0.5f);
    const uint32_t bits = __float_as_uint(size) - REBIAS;
    return (bits + 0xfff + (bits >> DROPPED_BITS & 1)) >> DROPPED_BITS;
}

} // namespace

float __half2float(__half x) {
    const uint32_t bits = x.emulated_bits & ~SIGN;
    const float size = bits < LEAST_NORMAL ? static_cast<float>(bits) * 0x1p-24f
                       : bits < INFINITE   ? __uint_as_float((bits << DROPPED_BITS) + REBIAS)
                       : bits == INFINITE  ? INFINITY
                                           : NAN;
    return x.emulated_bits & SIGN ? -size : size;
}

__half __float2half_rn(float x) {
    if (isnan(x)) return {0x7fff};
    return {static_cast<uint16_t>((signbit(x) ? SIGN : 0) | size_bits(fabsf(x)))};
}
