/* packs.cuh: a thread's neighbouring elements, as floats. Eight at a time move in 16-byte accesses;
 * one at a time serves unaligned tensors and the ends of rows, through the same code. */
#pragma once
#include "backend/cuda/launch.cuh"

constexpr int PACK = 8;

/* Says how many elements to load. */
template <int N> struct pack_size {};

template <int N> struct pack {
    float at[N];

    DEVICE pack(float everywhere = 0) { UNROLL for (int i = 0; i < N; i++) at[i] = everywhere; }
    /* The pack whose element i is element(i). */
    template <class Element> static DEVICE pack of(Element element) {
        pack made;
        UNROLL for (int i = 0; i < N; i++) made.at[i] = element(i);
        return made;
    }
    template <class Function> DEVICE pack map(Function function) const {
        return of([&](int i) { return function(at[i]); });
    }
    DEVICE float sum() const {
        float total = at[0];
        UNROLL for (int i = 1; i < N; i++) total += at[i];
        return total;
    }
    DEVICE float largest() const {
        float most = at[0];
        UNROLL for (int i = 1; i < N; i++) most = fmaxf(most, at[i]);
        return most;
    }
    friend DEVICE pack operator+(const pack &a, const pack &b) {
        return of([&](int i) { return a.at[i] + b.at[i]; });
    }
    friend DEVICE pack operator-(const pack &a, const pack &b) {
        return of([&](int i) { return a.at[i] - b.at[i]; });
    }
    friend DEVICE pack operator*(const pack &a, const pack &b) {
        return of([&](int i) { return a.at[i] * b.at[i]; });
    }
};

template <int N> DEVICE pack<N> filled(pack_size<N>, float value) { return value; }

template <class T> DEVICE pack<1> load(pack_size<1>, const T *from) { return load(from); }
template <class T> DEVICE void store(T *to, const pack<1> &x) { store(to, x.at[0]); }

DEVICE pack<PACK> load(pack_size<PACK>, const float *from) {
    const float4 *halves = reinterpret_cast<const float4 *>(from);
    const float4 low = halves[0], high = halves[1];
    const float values[PACK] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    return pack<PACK>::of([&](int i) { return values[i]; });
}

/* nvcc splits some plain 16-byte stores into four. __stwb is the same store, which it cannot. */
DEVICE void store(float *to, const pack<PACK> &x) {
    float4 *halves = reinterpret_cast<float4 *>(to);
    __stwb(halves, make_float4(x.at[0], x.at[1], x.at[2], x.at[3]));
    __stwb(halves + 1, make_float4(x.at[4], x.at[5], x.at[6], x.at[7]));
}

DEVICE pack<PACK> load(pack_size<PACK>, const bf16 *from) {
    const uint4 bits = *reinterpret_cast<const uint4 *>(from);
    const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
    return pack<PACK>::of([&](int i) {
        return __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000u : pairs[i / 2] << 16);
    });
}

DEVICE void store(bf16 *to, const pack<PACK> &x) {
    __stwb(reinterpret_cast<uint4 *>(to),
           make_uint4(pack_bf16(x.at[0], x.at[1]), pack_bf16(x.at[2], x.at[3]),
                      pack_bf16(x.at[4], x.at[5]), pack_bf16(x.at[6], x.at[7])));
}

DEVICE pack<PACK> load(pack_size<PACK>, const fp16 *from) {
    const uint4 bits = *reinterpret_cast<const uint4 *>(from);
    const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
    return pack<PACK>::of(
        [&](int i) { return to_float(__ushort_as_half((uint16_t)(pairs[i / 2] >> i % 2 * 16))); });
}

DEVICE void store(fp16 *to, const pack<PACK> &x) {
    __stwb(reinterpret_cast<uint4 *>(to),
           make_uint4(pack_fp16(x.at[0], x.at[1]), pack_fp16(x.at[2], x.at[3]),
                      pack_fp16(x.at[4], x.at[5]), pack_fp16(x.at[6], x.at[7])));
}

template <class T, int N> DEVICE void add_into(T *to, const pack<N> &x) {
    store(to, load(pack_size<N>{}, to) + x);
}
