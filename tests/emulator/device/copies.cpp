// copies.cpp: cudaMemcpyAsync and cudaMemsetAsync, with the timing that each kind of memory has.
#include "lanes.hpp"
#include "memory.hpp"
#include "report.hpp"
#include "runtime.hpp"
#include "streams.hpp"

#include <string>

using namespace emulator;

namespace {

// A larger upload from pageable memory may wait for its stream.
constexpr size_t STAGING_BYTES = 64 * 1024;

bool suits(Space space, bool on_device) {
    return space != Space::invalid && (space == Space::device) == on_device;
}

void enqueue_copy(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    enqueue(stream, [=] { memcpy(to, from, bytes); });
}

// Pinned memory is read when the stream gets there; pageable memory is read at once.
void upload(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    counts.bytes_to_device += bytes;
    if (space_of(from, bytes) == Space::pinned) return enqueue_copy(to, from, bytes, stream);
    if (bytes > STAGING_BYTES) counts.syncs++; // It need not wait, so nothing may rely on it.
    if (is_dry()) return;
    enqueue(stream, [to, staged = std::string(static_cast<const char *>(from), bytes)] {
        memcpy(to, staged.data(), staged.size());
    });
}

// Pinned memory is written when the stream gets there; a copy into pageable memory waits.
void download(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    counts.bytes_to_host += bytes;
    enqueue_copy(to, from, bytes, stream);
    if (space_of(to, bytes) == Space::pageable) await_stream(stream);
    if (is_dry()) memset(to, 0, bytes);
}

} // namespace

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    BEGIN_CUDA_CALL();
    if (!is_usable(stream)) return refuse(cudaErrorInvalidResourceHandle);
    if (bytes == 0) return cudaSuccess;
    if (!to || !from || !suits(space_of(to, bytes), kind != cudaMemcpyDeviceToHost) ||
        !suits(space_of(from, bytes), kind != cudaMemcpyHostToDevice))
        return refuse(cudaErrorInvalidValue);
    const uintptr_t target = reinterpret_cast<uintptr_t>(to);
    const uintptr_t source = reinterpret_cast<uintptr_t>(from);
    if (target < source + bytes && source < target + bytes) die("the sides of a copy overlap");
    counts.copies++;
    if (kind == cudaMemcpyHostToDevice) {
        upload(to, from, bytes, stream);
    } else if (kind == cudaMemcpyDeviceToHost) {
        download(to, from, bytes, stream);
    } else {
        counts.bytes_on_device += bytes;
        enqueue_copy(to, from, bytes, stream);
    }
    return cudaSuccess;
}

cudaError_t cudaMemset2DAsync(void *to, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
    BEGIN_CUDA_CALL();
    if (!is_usable(stream)) return refuse(cudaErrorInvalidResourceHandle);
    if (width == 0 || height == 0) return cudaSuccess;
    if (width > pitch || space_of(to, (height - 1) * pitch + width) != Space::device)
        return refuse(cudaErrorInvalidValue);
    counts.fills++;
    note_arguments(to, pitch, value, width, height);
    enqueue(stream, [=] {
        for (size_t row = 0; row < height; row++)
            memset(static_cast<char *>(to) + row * pitch, value, width);
    });
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    return cudaMemset2DAsync(to, bytes, value, bytes, 1, stream);
}
