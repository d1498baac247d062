// cuda_fp8.h: the conversion to fp8.
#pragma once
#include "cuda_builtins.hpp"

enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };
enum __nv_saturation_t { __NV_SATFINITE = 1 };

// x.x goes to the low byte. Nearest, ties to even; all but NaN saturates.
unsigned short __nv_cvt_float2_to_fp8x2(float2 x, __nv_saturation_t,
                                        __nv_fp8_interpretation_t format);

namespace emulator {
float fp8_value(uint8_t bits, __nv_fp8_interpretation_t format);
}
