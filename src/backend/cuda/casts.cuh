/* casts.cuh: the fp8 copy that a kernel writes beside a bf16 result. */
#pragma once
#include "backend/cuda/reduce.cuh"

#include <cuda_fp8.h>

#include <type_traits>

/* A `struct cast` as a kernel's argument, of results in T. Each thread has its own `largest`. */
template <class T, __nv_fp8_interpretation_t FORMAT> struct fp8_copy {
    static constexpr bool ACTS = std::is_same_v<T, bf16> && !BEFORE_SM89;
    matrix<uint8_t> values; /* Its data is NULL when no copy is wanted. */
    unsigned *maximum;      /* The bits of a float, which order like it. */
    float scale, largest = 0;

    fp8_copy(const struct cast &cast)
        : values(tensor_is_empty(cast.values) ? tensor{} : cast.values),
          maximum(static_cast<unsigned *>(cast.maximum.data)), scale((float)cast.scale) {
        REQUIRE(!values.data ||
                cast.values.type == (FORMAT == __NV_E4M3 ? DTYPE_E4M3 : DTYPE_E5M2));
    }

    /* Takes x as it is before its rounding to T. */
    template <int N> DEVICE void write(int64_t row, int64_t column, const pack<N> &x) {
        if (!ACTS || !values.data) return;
        uint8_t *to = values.row(row) + column;
        if constexpr (N == 1)
            *to = (uint8_t)pair(x.at[0], 0);
        else
            *reinterpret_cast<uint2 *>(to) = {pair(x.at[0], x.at[1]) | pair(x.at[2], x.at[3]) << 16,
                                              pair(x.at[4], x.at[5]) | pair(x.at[6], x.at[7])
                                                                           << 16};
    }

    /* For a whole warp, after its last write. Looking first spares nearly all the atomics. */
    DEVICE void finish() const {
        if (!ACTS || !values.data) return;
        const unsigned bits =
            __float_as_uint(reduce_warp(largest, [](float a, float b) { return fmaxf(a, b); }));
        if (lane_index() == 0 && bits > *maximum) atomicMax(maximum, bits);
    }

  private:
    DEVICE uint32_t pair(float first, float second) {
        const uint32_t rounded = pack_bf16(first, second);
        const float low = __uint_as_float(rounded << 16),
                    high = __uint_as_float(rounded & 0xffff0000u);
        largest = fmaxf(largest, fmaxf(fabsf(low), fabsf(high)));
        return __nv_cvt_float2_to_fp8x2(float2{low * scale, high * scale}, __NV_SATFINITE, FORMAT);
    }
};

template <class T> using activation_copy = fp8_copy<T, __NV_E4M3>;
template <class T> using gradient_copy = fp8_copy<T, __NV_E5M2>;
