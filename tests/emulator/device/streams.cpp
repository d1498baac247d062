#include "streams.hpp"

#include "faults.hpp"
#include "graphs.hpp"
#include "machine.hpp"
#include "memory.hpp"
#include "report.hpp"
#include "runtime.hpp"

#include <algorithm>
#include <deque>
#include <vector>

using namespace emulator;

namespace {

// The moment at which a stream has finished its first `tasks` tasks.
struct Mark {
    cudaStream_t stream;
    size_t tasks;
};

struct Task {
    std::vector<Mark> after;
    std::function<void()> work; // May be empty.
};

} // namespace

struct CUstream_st {
    int gpu;
    bool is_default, follows_default, destroyed = false;
    int priority = 0; // Lower is more urgent.
    size_t finished = 0;
    std::deque<Task> queue = {};
};

struct CUevent_st {
    int gpu;
    bool is_timed, destroyed = false;
    double time = 0;
    std::vector<Mark> recorded = {}; // One mark, or none.
};

namespace {

// Handles stay for good, so that the use of a destroyed one is seen.
std::deque<CUstream_st> streams;
std::deque<CUevent_st> events;

cudaStream_t resolved(cudaStream_t stream) {
    if (stream) return stream;
    for (CUstream_st &known : streams)
        if (known.is_default && known.gpu == current_gpu()) return &known;
    return &streams.emplace_back(CUstream_st{current_gpu(), true, false});
}

Mark end_of(cudaStream_t stream) { return {stream, stream->finished + stream->queue.size()}; }

bool is_reached(Mark mark) { return mark.stream->finished >= mark.tasks; }

bool are_reached(const std::vector<Mark> &marks) {
    return std::all_of(marks.begin(), marks.end(), is_reached);
}

// The default stream and those made without cudaStreamNonBlocking wait for each other.
Mark add_task(cudaStream_t stream, Task task) {
    for (CUstream_st &other : streams) {
        const bool tied = (stream->is_default && other.follows_default) ||
                          (stream->follows_default && other.is_default);
        if (tied && other.gpu == stream->gpu) task.after.push_back(end_of(&other));
    }
    stream->queue.push_back(std::move(task));
    return end_of(stream);
}

bool has_work(const CUstream_st &stream) {
    return stream.gpu == current_gpu() && !stream.queue.empty();
}

// The stream itself if its next task can run, or else the one that holds that task up.
cudaStream_t next_to_run_for(cudaStream_t stream) {
    for (const Mark &mark : stream->queue.front().after)
        if (!is_reached(mark)) return next_to_run_for(mark.stream);
    return stream;
}

template <class Iterator> void run_task_for_first_among(Iterator begin, Iterator end) {
    const Iterator first = std::find_if(begin, end, has_work);
    cudaStream_t stream = first == end ? nullptr : next_to_run_for(&*first);
    if (!stream || stream->gpu != current_gpu())
        die("the host waits for a stream of a GPU that is not the current one");
    const std::function<void()> &work = stream->queue.front().work;
    if (work && !is_dry()) work();
    stream->queue.pop_front();
    stream->finished++;
}

void await(const std::vector<Mark> &marks) {
    counts.syncs++;
    if (are_reached(marks)) return;
    const DeviceAccess access;
    while (!are_reached(marks)) {
        if (machine().reversed)
            run_task_for_first_among(streams.rbegin(), streams.rend());
        else
            run_task_for_first_among(streams.begin(), streams.end());
    }
}

bool exists(cudaEvent_t event) { return event && !event->destroyed; }

} // namespace

bool emulator::is_urgent(cudaStream_t stream) { return resolved(stream)->priority < 0; }

double emulator::clock_milliseconds;

bool emulator::is_usable(cudaStream_t stream) {
    return !stream || (!stream->destroyed && stream->gpu == current_gpu());
}

void emulator::enqueue(cudaStream_t stream, std::function<void()> work) {
    if (capture(stream, work)) return;
    const Mark end = add_task(resolved(stream), {{}, std::move(work)});
    if (end.stream->queue.size() > machine().queue_depth) await({end});
}

void emulator::await_stream(cudaStream_t stream) { await({end_of(resolved(stream))}); }

void emulator::await_device() {
    std::vector<Mark> ends;
    for (CUstream_st &stream : streams)
        if (stream.gpu == current_gpu()) ends.push_back(end_of(&stream));
    await(ends);
}

cudaError_t cudaDeviceSynchronize() {
    BEGIN_CUDA_CALL();
    await_device();
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    BEGIN_CUDA_CALL();
    if (flags > cudaStreamNonBlocking) return refuse(cudaErrorInvalidValue);
    *stream = &streams.emplace_back(CUstream_st{current_gpu(), false, flags == cudaStreamDefault});
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    BEGIN_CUDA_CALL();
    if (least) *least = 0;
    if (greatest) *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    BEGIN_CUDA_CALL();
    if (flags > cudaStreamNonBlocking) return refuse(cudaErrorInvalidValue);
    *stream = &streams.emplace_back(CUstream_st{current_gpu(), false, flags == cudaStreamDefault});
    (*stream)->priority = priority;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    BEGIN_CUDA_CALL();
    if (!stream || stream->destroyed) return refuse(cudaErrorInvalidResourceHandle);
    stream->destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    BEGIN_CUDA_CALL();
    if (!is_usable(stream)) return refuse(cudaErrorInvalidResourceHandle);
    await_stream(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    BEGIN_CUDA_CALL();
    if (flags != cudaEventWaitDefault) return refuse(cudaErrorInvalidValue);
    if (!is_usable(stream) || !exists(event)) return refuse(cudaErrorInvalidResourceHandle);
    if (!is_urgent(stream)) {
        counts.joins++;
        if (is_to_fail("join")) return cudaSuccess;
    }
    add_task(resolved(stream), {event->recorded, nullptr});
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    BEGIN_CUDA_CALL();
    if (flags > (cudaEventBlockingSync | cudaEventDisableTiming))
        return refuse(cudaErrorInvalidValue);
    *event = &events.emplace_back(CUevent_st{current_gpu(), !(flags & cudaEventDisableTiming)});
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    BEGIN_CUDA_CALL();
    if (!exists(event)) return refuse(cudaErrorInvalidResourceHandle);
    event->destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    BEGIN_CUDA_CALL();
    if (!is_usable(stream) || !exists(event) || event->gpu != current_gpu())
        return refuse(cudaErrorInvalidResourceHandle);
    Task task;
    if (event->is_timed) task.work = [event] { event->time = clock_milliseconds; };
    event->recorded = {add_task(resolved(stream), std::move(task))};
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    BEGIN_CUDA_CALL();
    for (cudaEvent_t event : {start, end}) {
        if (!exists(event) || !event->is_timed || event->recorded.empty())
            return refuse(cudaErrorInvalidResourceHandle);
        if (!are_reached(event->recorded)) return cudaErrorNotReady;
    }
    *milliseconds = static_cast<float>(end->time - start->time);
    return cudaSuccess;
}
