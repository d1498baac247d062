// test_support.cuh: short forms of CUDA calls, for the programs that test the emulator.
#pragma once
#include "backend/cuda/warp.cuh"

#include <cstdio>
#include <cstdlib>
#include <vector>

[[noreturn]] inline void give_up(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    exit(1);
}

inline void check(cudaError_t error) {
    if (error != cudaSuccess) give_up(cudaGetErrorString(error));
}

template <class T> T *fresh(size_t count) {
    void *memory;
    check(cudaMalloc(&memory, count * sizeof(T)));
    return static_cast<T *>(memory);
}

template <class T> T *uploaded(const std::vector<T> &values) {
    T *memory = fresh<T>(values.size());
    const size_t bytes = values.size() * sizeof(T);
    check(cudaMemcpyAsync(memory, values.data(), bytes, cudaMemcpyHostToDevice, nullptr));
    check(cudaStreamSynchronize(nullptr));
    return memory;
}

template <class T>
std::vector<T> downloaded(const T *memory, size_t count, cudaStream_t stream = nullptr) {
    std::vector<T> values(count);
    const size_t bytes = count * sizeof(T);
    check(cudaMemcpyAsync(values.data(), memory, bytes, cudaMemcpyDeviceToHost, stream));
    return values;
}
