// fp8.cpp: conversions of fp8, by a search among all its values. The product's host code
// calculates.
#include "cuda_fp8.h"
#include "machine.hpp"
#include "report.hpp"

#include <algorithm>
#include <vector>

namespace {

constexpr unsigned SIGN = 0x80, NOT_A_NUMBER = 0x7f;

// The finite values from zero up, whose places are their bits.
std::vector<float> list_sizes(int fraction_bits, int bias, int count) {
    std::vector<float> sizes;
    for (int bits = 0; bits < count; bits++) {
        const int exponent = bits >> fraction_bits, fraction = bits % (1 << fraction_bits);
        const int steps = exponent ? fraction + (1 << fraction_bits) : fraction;
        sizes.push_back(
            ldexpf(static_cast<float>(steps), std::max(exponent, 1) - bias - fraction_bits));
    }
    return sizes;
}

const std::vector<float> &sizes_of(__nv_fp8_interpretation_t format) {
    static const std::vector<float> e4m3 = list_sizes(3, 7, 0x7f), e5m2 = list_sizes(2, 15, 0x7c);
    return format == __NV_E4M3 ? e4m3 : e5m2;
}

unsigned bits_of(float x, __nv_fp8_interpretation_t format) {
    if (isnan(x)) return NOT_A_NUMBER;
    const std::vector<float> &sizes = sizes_of(format);
    const float size = std::min(fabsf(x), sizes.back());
    const auto above = static_cast<unsigned>(
        std::lower_bound(sizes.begin() + 1, sizes.end(), size) - sizes.begin());
    const float middle = (sizes[above - 1] + sizes[above]) / 2;
    const bool goes_up = size > middle || (size == middle && above % 2 == 0);
    return (signbit(x) ? SIGN : 0) | (goes_up ? above : above - 1);
}

} // namespace

unsigned short __nv_cvt_float2_to_fp8x2(float2 x, __nv_saturation_t,
                                        __nv_fp8_interpretation_t format) {
    if (!emulator::machine().card.has_fp8()) emulator::die("a conversion to fp8 needs sm_89");
    return static_cast<unsigned short>(bits_of(x.x, format) | bits_of(x.y, format) << 8);
}

float emulator::fp8_value(uint8_t bits, __nv_fp8_interpretation_t format) {
    const std::vector<float> &sizes = sizes_of(format);
    const float size = (bits & ~SIGN) < sizes.size() ? sizes[bits & ~SIGN] : NAN;
    return bits & SIGN ? -size : size;
}
