/* launch.cuh: how an op starts a kernel, and how a kernel reads and writes elements. */
#pragma once
#include "backend/cuda/kernels.h"
#include "backend/cuda/warp.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using bf16 = __nv_bfloat16;
using fp16 = __half;

/* Queues a kernel on the back end's stream, unless the grid is empty or an op has failed. */
template <class... Params, class... Args>
void launch(struct backend *backend, void (*kernel)(Params...), dim3 grid, int threads,
            size_t shared_bytes, Args... args) {
    const cuda_context *context = cuda_context_of(backend);
    if (grid.x == 0 || grid.y == 0 || grid.z == 0 || context->failure.code != STATUS_OK) return;
    const cudaError_t error =
        launch_kernel(kernel, grid, threads, shared_bytes, context->stream, Params(args)...);
    cuda_check(backend, error, "a kernel launch");
}

/* Calls `body` with a value of the C++ type for `type`, which is fp32, bf16 or fp16. */
template <class Body> void with_element_type(enum dtype type, Body body) {
    if (type == DTYPE_BF16)
        body(bf16{});
    else if (type == DTYPE_F16)
        body(fp16{});
    else
        body(float{});
}

/* The same for a type that is either fp32 or the compute type T. */
template <class T, class Body> void with_accum_or(enum dtype type, Body body) {
    if (type == DTYPE_F32)
        body(float{});
    else
        body(T{});
}

/* A grid of enough blocks for `count` items. */
inline dim3 blocks_for(int64_t count, int64_t per_block) {
    return dim3((unsigned)divide_up(count, per_block));
}

DEVICE float to_float(float x) { return x; }
DEVICE float to_float(bf16 x) { return __bfloat162float(x); }
DEVICE float to_float(fp16 x) { return __half2float(x); }

/* Rounds to nearest, ties to even. */
template <class T> DEVICE T from_float(float x);
template <> DEVICE float from_float<float>(float x) { return x; }
template <> DEVICE bf16 from_float<bf16>(float x) { return __float2bfloat16_rn(x); }
template <> DEVICE fp16 from_float<fp16>(float x) { return __float2half_rn(x); }

template <class T> DEVICE float load(const T *from) { return to_float(*from); }
template <class T> DEVICE void store(T *to, float x) { *to = from_float<T>(x); }

/* A tensor whose element type is known, as a kernel's argument. */
template <class T> struct matrix {
    T *data;
    int64_t stride;

    matrix() = default;
    matrix(tensor t) : data(static_cast<T *>(t.data)), stride(t.stride) {}
    DEVICE T *row(int64_t index) const { return data + index * stride; }
};
