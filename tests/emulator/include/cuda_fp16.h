// cuda_fp16.h: half precision as a storage type.
#pragma once
#include "cuda_builtins.hpp"

struct __half {
    uint16_t emulated_bits;
};

inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half x) { return x.emulated_bits; }

// These two are not inline, which would make the kernels slow to compile.
float __half2float(__half x);
// Nearest, ties to even, with subnormals and infinities. Every NaN becomes the card's one NaN.
__half __float2half_rn(float x);
