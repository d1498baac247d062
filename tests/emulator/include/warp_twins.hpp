// warp_twins.hpp: host twins of src/backend/cuda/warp.cuh, and of CUDA's own barriers and shuffles.
#pragma once
#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "lanes.hpp"

#define DEVICE inline
#define UNROLL
#define NO_UNROLL

// One build serves all cards, and checks each instruction.
constexpr bool BEFORE_SM80 = false, BEFORE_SM89 = false;

#define threadIdx (static_cast<const uint3 &>(emulator::running->index))
#define blockIdx (static_cast<const uint3 &>(emulator::block.index))
#define blockDim (static_cast<const dim3 &>(emulator::block.size))
#define gridDim (static_cast<const dim3 &>(emulator::block.grid))

#define CALL_SITE emulator::Site site = emulator::Site::here()

inline char *shared_memory() { return emulator::block.shared; }

__forceinline__ void __syncthreads(CALL_SITE) { meet(emulator::Instruction::block_barrier, site); }
__forceinline__ void __syncwarp(CALL_SITE) { meet(emulator::Instruction::warp_barrier, site); }

// The masks are ignored: the whole warp must take part.
template <class T> __forceinline__ T __shfl_sync(unsigned, T x, int source, CALL_SITE) {
    using namespace emulator;
    static_assert(std::is_arithmetic_v<T>);
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof x);
    exchange.offered[lane()] = bits;
    exchange.choice[lane()] = static_cast<unsigned>(source) % WARP;
    meet(Instruction::shuffle, site);
    memcpy(&x, &exchange.received[lane()], sizeof x);
    return x;
}

template <class T> __forceinline__ T __shfl_xor_sync(unsigned lanes, T x, int mask, CALL_SITE) {
    return __shfl_sync(lanes, x, static_cast<int>(emulator::lane()) ^ mask, site);
}

__forceinline__ float shuffle(float x, int lane, CALL_SITE) {
    return __shfl_sync(~0u, x, lane, site);
}

__forceinline__ float shuffle_xor(float x, int mask, CALL_SITE) {
    return __shfl_xor_sync(~0u, x, mask, site);
}

__forceinline__ int warp_index(CALL_SITE) {
    return __shfl_sync(~0u, static_cast<int>(threadIdx.x / emulator::WARP), 0, site);
}

__forceinline__ bool any_lane(bool x, CALL_SITE) {
    using namespace emulator;
    exchange.choice[lane()] = x;
    meet(Instruction::vote, site);
    return exchange.received[0];
}

namespace emulator {
__forceinline__ void offer_product(Instruction kind, float (&c)[4], const uint32_t (&a)[4],
                                   uint32_t b0, uint32_t b1, Site site) {
    const unsigned own = lane();
    memcpy(exchange.a[own], a, sizeof a);
    exchange.b[own][0] = b0;
    exchange.b[own][1] = b1;
    memcpy(exchange.c[own], c, sizeof c);
    meet(kind, site);
    memcpy(c, exchange.result[own], sizeof c);
}
} // namespace emulator

__forceinline__ void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                         CALL_SITE) {
    offer_product(emulator::Instruction::mma, c, a, b0, b1, site);
}

__forceinline__ void mma_fp16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                              CALL_SITE) {
    offer_product(emulator::Instruction::mma_fp16, c, a, b0, b1, site);
}

__forceinline__ void ldmatrix(uint32_t (&parts)[4], const void *row, CALL_SITE) {
    emulator::offer_matrix_row(row);
    meet(emulator::Instruction::ldmatrix, site);
    memcpy(parts, emulator::exchange.result[emulator::lane()], sizeof parts);
}

__forceinline__ void ldmatrix_trans(uint32_t (&parts)[4], const void *row, CALL_SITE) {
    emulator::offer_matrix_row(row);
    meet(emulator::Instruction::ldmatrix_trans, site);
    memcpy(parts, emulator::exchange.result[emulator::lane()], sizeof parts);
}

#undef CALL_SITE

inline void cp_async(void *shared, const void *global, bool valid) {
    emulator::begin_copy(shared, global, valid);
}
inline void cp_async_commit() { emulator::commit_copies(); }
template <int PENDING> void cp_async_wait() { emulator::await_copies(PENDING); }

inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? 0 * x : x / y; }
inline float ex2(float x) { return x < -126 ? 0 : exp2f(x); }

inline uint32_t pack_bf16(float low, float high) {
    return __float2bfloat16_rn(low).emulated_bits |
           uint32_t{__float2bfloat16_rn(high).emulated_bits} << 16;
}

inline uint32_t pack_fp16(float low, float high) {
    return __float2half_rn(low).emulated_bits | uint32_t{__float2half_rn(high).emulated_bits} << 16;
}

namespace emulator {
// The arguments wait in host memory, so reading them is not traced.
template <class... Parameters>
auto bound(void (*kernel)(Parameters...), std::decay_t<Parameters>... arguments) {
    return [=]() __attribute__((no_sanitize("thread"))) { kernel(arguments...); };
}
} // namespace emulator

template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), dim3 grid, int threads,
                          size_t shared_bytes, cudaStream_t stream, Arguments... arguments) {
    static_assert((std::is_trivially_copyable_v<Parameters> && ...));
    static_assert((sizeof(Parameters) + ... + 0) <= 4096, "CUDA 12.0 takes 4 KiB of arguments");
    if (shared_bytes > 48 * 1024) {
        const cudaError_t refusal = cudaFuncSetAttribute(
            kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes));
        if (refusal != cudaSuccess) return refusal;
    }
    emulator::note_arguments<std::decay_t<Parameters>...>(arguments...);
    emulator::queue_kernel(reinterpret_cast<const void *>(kernel), grid, threads, shared_bytes,
                           stream, emulator::bound(kernel, arguments...));
    return cudaGetLastError();
}
