// cuda_builtins.hpp: the keywords, vector types and scalar functions that nvcc gives every file.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <type_traits>

#define __global__
#define __host__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// clang-format off
struct uint3 { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
// clang-format on

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned nx = 1, unsigned ny = 1, unsigned nz = 1) : x(nx), y(ny), z(nz) {}
};

inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

namespace emulator {
template <class To, class From> To reinterpret_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class A, class B>
using common_integer =
    std::enable_if_t<std::is_integral_v<std::common_type_t<A, B>>, std::common_type_t<A, B>>;
} // namespace emulator

inline float __uint_as_float(unsigned bits) { return emulator::reinterpret_bits<float>(bits); }
inline unsigned __float_as_uint(float x) { return emulator::reinterpret_bits<unsigned>(x); }

template <class A, class B> emulator::common_integer<A, B> min(A a, B b) { return a < b ? a : b; }
template <class A, class B> emulator::common_integer<A, B> max(A a, B b) { return a > b ? a : b; }

template <class T> void __stwb(T *to, T value) { *to = value; }

inline unsigned atomicExch(unsigned *to, unsigned value) {
    return __atomic_exchange_n(to, value, __ATOMIC_RELAXED);
}

// Only one thread runs at a time.
inline unsigned atomicMax(unsigned *to, unsigned value) {
    return atomicExch(to, *to > value ? *to : value);
}

inline float rsqrtf(float x) { return 1 / sqrtf(x); }

inline void sincospif(float x, float *sine, float *cosine) {
    *sine = (float)sin(M_PI * x);
    *cosine = (float)cos(M_PI * x);
}
