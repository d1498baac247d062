/* warp.cuh: all that kernels use beyond plain C++. Under nvcc these are single instructions; under
 * a host compiler the emulator supplies twins of the same names.
 *
 * Kernels take shared memory only from shared_memory(), and their blocks are whole warps in one
 * dimension. All 32 lanes must reach a product, a matrix load, a shuffle or a vote together.
 *
 * A lane of quad g = lane / 4, at t = lane % 4 within it, holds these (row, column) of a product's
 * operands. A 32-bit register of bf16 or fp16 holds that element in its low half and the next along
 * the inner dimension in its high half.
 *
 *     A, 16 x 16:   (g, 2t)   (g + 8, 2t)   (g, 2t + 8)   (g + 8, 2t + 8)
 *     B, 16 x 8:    (2t, g)   (2t + 8, g)
 *     C, 16 x 8:    (g, 2t)   (g, 2t + 1)   (g + 8, 2t)   (g + 8, 2t + 1) */
#pragma once
#include <cstddef>
#include <cstdint>

#ifndef __CUDACC__
#include "warp_twins.hpp"
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

/* bf16 products and asynchronous copies came with sm_80. Older cards never launch their users. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool BEFORE_SM80 = true;
#define PTX_SINCE_SM80(...) __trap()
#else
constexpr bool BEFORE_SM80 = false;
#define PTX_SINCE_SM80(...) asm volatile(__VA_ARGS__)
#endif

/* Conversions to fp8 came with sm_89. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
constexpr bool BEFORE_SM89 = true;
#else
constexpr bool BEFORE_SM89 = false;
#endif

DEVICE char *shared_memory() {
    extern __shared__ __align__(128) char block_shared_memory[];
    return block_shared_memory;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* c += A B, from bf16 operands with fp32 sums. */
DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    PTX_SINCE_SM80("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                   "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* The same from fp16 operands, in two halves of the inner dimension, which is all that sm_75 has.
 */
DEVICE void mma_fp16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    UNROLL for (int half = 0; half < 2; half++) {
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                     : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
    }
}

/* Reads four 8 x 8 matrices of 16 bits from shared memory. Lane 8i + r points at the 16 aligned
 * bytes of row r of matrix i, and every lane's parts[i] becomes (g, 2t) and (g, 2t + 1) of matrix
 * i. */
DEVICE void ldmatrix(uint32_t (&parts)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* Likewise, but parts[i] becomes (2t, g) and (2t + 1, g). */
DEVICE void ldmatrix_trans(uint32_t (&parts)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* Begins to copy 16 aligned bytes into shared memory, or zeros, unread, when not `valid`. */
DEVICE void cp_async(void *shared, const void *global, bool valid) {
    PTX_SINCE_SM80("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   :
                   : "r"(shared_address(shared)), "l"(global), "r"(valid ? 16 : 0)
                   : "memory");
}

/* Makes a group, possibly empty, of the copies that this thread has begun since the last one. */
DEVICE void cp_async_commit() { PTX_SINCE_SM80("cp.async.commit_group;" : : : "memory"); }

/* Waits until at most PENDING of this thread's groups, the newest, are unfinished. Other threads
 * see the data only after a barrier. */
template <int PENDING> DEVICE void cp_async_wait() {
    PTX_SINCE_SM80("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

/* 2^x to about two units in the last place; subnormal results become 0. */
DEVICE float ex2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

/* Two floats, each rounded to the nearest bf16 with ties to even, in one register. */
DEVICE uint32_t pack_bf16(float low, float high) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    uint32_t bits;
    memcpy(&bits, &pair, sizeof bits);
    return bits;
}

/* Likewise to fp16, where a number too large becomes infinite. */
DEVICE uint32_t pack_fp16(float low, float high) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    uint32_t bits;
    memcpy(&bits, &pair, sizeof bits);
    return bits;
}

DEVICE float shuffle(float x, int lane) { return __shfl_sync(~0u, x, lane); }
DEVICE float shuffle_xor(float x, int mask) { return __shfl_xor_sync(~0u, x, mask); }
DEVICE bool any_lane(bool x) { return __any_sync(~0u, x); }

/* threadIdx.x / 32, passed through a shuffle so that the compiler knows it for uniform. */
DEVICE int warp_index() { return __shfl_sync(~0u, static_cast<int>(threadIdx.x / 32), 0); }

/* Queues a kernel, having asked leave for its shared memory where that passes the usual 48 KiB. */
template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), dim3 grid, int threads,
                          size_t shared_bytes, cudaStream_t stream, Arguments... arguments) {
    if (shared_bytes > 48 * 1024) {
        const cudaError_t refusal = cudaFuncSetAttribute(
            kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes));
        if (refusal != cudaSuccess) return refusal;
    }
    kernel<<<grid, static_cast<unsigned>(threads), shared_bytes, stream>>>(arguments...);
    return cudaGetLastError();
}
#endif
