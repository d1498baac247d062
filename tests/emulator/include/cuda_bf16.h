// cuda_bf16.h: bfloat16 as a storage type.
#pragma once
#include "cuda_builtins.hpp"

struct __nv_bfloat16 {
    uint16_t emulated_bits;
};

inline float __bfloat162float(__nv_bfloat16 x) {
    return __uint_as_float(uint32_t{x.emulated_bits} << 16);
}

// Nearest, ties to even. Every NaN becomes the card's one NaN.
inline __nv_bfloat16 __float2bfloat16_rn(float x) {
    const uint32_t bits = __float_as_uint(x);
    const uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return {static_cast<uint16_t>(isnan(x) ? 0x7fff : rounded)};
}
