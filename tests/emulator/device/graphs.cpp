#include "graphs.hpp"

#include "lanes.hpp"
#include "report.hpp"
#include "runtime.hpp"
#include "streams.hpp"

#include <deque>
#include <string>
#include <utility>
#include <vector>

using namespace emulator;

namespace {

struct Node {
    std::string arguments;
    std::function<void()> work;
};

// What the calls of a graph add to the counts: at each launch, and not at the capture.
constexpr uint64_t Counts::*CAPTURED_COUNTS[] = {&Counts::launches, &Counts::products,
                                                 &Counts::lt_products, &Counts::fills};

} // namespace

struct CUgraph_st {
    int gpu;
    Counts calls;
    std::vector<Node> nodes = {};
    bool destroyed = false;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

// Handles stay for good, so that the use of a destroyed one is seen.
std::deque<CUgraph_st> graphs;
std::deque<CUgraphExec_st> executables;

thread_local cudaStream_t capturing;
std::string noted;    // The arguments of the work that is about to be queued.
cudaGraph_t expected; // Of the next launch.

bool exists(const CUgraph_st *graph) { return graph && !graph->destroyed; }

cudaError_t destroy(CUgraph_st *graph) {
    if (!exists(graph)) return refuse(cudaErrorInvalidValue);
    graph->destroyed = true;
    graph->nodes = std::vector<Node>();
    counts.leaked_allocations--;
    return cudaSuccess;
}

void require_same_calls(const CUgraph_st &launched, const CUgraph_st &fresh) {
    if (launched.nodes.size() != fresh.nodes.size())
        die("a stale graph: it has %zu calls, and a fresh recording %zu", launched.nodes.size(),
            fresh.nodes.size());
    for (size_t i = 0; i < fresh.nodes.size(); i++)
        if (launched.nodes[i].arguments != fresh.nodes[i].arguments)
            die("a stale graph: a fresh recording gives call %zu other arguments", i + 1);
}

} // namespace

void emulator::note_bytes(const void *argument, size_t bytes) {
    if (capturing) noted.append(static_cast<const char *>(argument), bytes);
}

bool emulator::capture(cudaStream_t stream, std::function<void()> &work) {
    if (!capturing) return false;
    if (stream != capturing || noted.empty()) die("a capture holds work that no graph can replay");
    graphs.back().nodes.push_back({std::exchange(noted, {}), std::move(work)});
    return true;
}

// CUDA refuses waits and allocations. It would take copies and events, which t5mpi leaves out.
void emulator::require_capturable(const char *call) {
    if (!capturing) return;
    for (const char *allowed :
         {"cudaLaunchKernel", "cudaFuncSetAttribute", "cudaMemset2DAsync", "cudaStreamEndCapture"})
        if (strcmp(call, allowed) == 0) return;
    die("%s during the capture of a graph", call);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    BEGIN_CUDA_CALL();
    if (!stream) return refuse(cudaErrorStreamCaptureUnsupported);
    if (!is_usable(stream)) return refuse(cudaErrorInvalidResourceHandle);
    capturing = stream;
    noted.clear();
    graphs.push_back({current_gpu(), counts});
    return cudaSuccess;
}

// A capture that fails is ended too.
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    if (!stream || stream != capturing) return refuse(cudaErrorIllegalState);
    capturing = nullptr;
    *graph = nullptr;
    Counts &calls = graphs.back().calls;
    for (const auto count : CAPTURED_COUNTS)
        calls.*count = std::exchange(counts.*count, calls.*count) - calls.*count;
    BEGIN_CUDA_CALL();
    *graph = &graphs.back();
    counts.leaked_allocations++;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags) {
    BEGIN_CUDA_CALL();
    if (!exists(graph) || flags != 0) return refuse(cudaErrorInvalidValue);
    *executable = &executables.emplace_back(CUgraphExec_st{*graph});
    counts.graphs++;
    counts.leaked_allocations++;
    return cudaSuccess;
}

void emulatedExpectGraph(cudaGraph_t fresh) { expected = fresh; }

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    const cudaGraph_t fresh = std::exchange(expected, nullptr);
    BEGIN_CUDA_CALL();
    if (!exists(executable) || executable->gpu != current_gpu())
        return refuse(cudaErrorInvalidValue);
    if (!is_usable(stream)) return refuse(cudaErrorInvalidResourceHandle);
    if (fresh) require_same_calls(*executable, *fresh);
    counts.checked_replays += fresh != nullptr;
    counts.replays++;
    for (const auto count : CAPTURED_COUNTS) counts.*count += executable->calls.*count;
    for (const Node &node : executable->nodes) enqueue(stream, node.work);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    BEGIN_CUDA_CALL();
    return destroy(graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    BEGIN_CUDA_CALL();
    return destroy(executable);
}
