#include "backend/cuda/graphs.h"

#include "backend/cuda/kernels.h"
#include "base/memory.h"

#include <stdlib.h>

/* In this mode, other threads may go on calling CUDA. */
cudaGraph_t cuda_capture(struct backend *backend, void (*issue)(void *), void *context) {
    cudaStream_t stream = cuda_context_of(backend)->stream;
    if (!cuda_check(backend, cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
                    "cudaStreamBeginCapture"))
        return NULL;
    issue(context);
    cudaGraph_t captured = NULL;
    cuda_check(backend, cudaStreamEndCapture(stream, &captured), "cudaStreamEndCapture");
    return captured;
}

static cudaGraphExec_t instantiate(struct backend *backend, cudaGraph_t captured) {
    struct cuda_context *cuda = cuda_context_of(backend);
    if (!captured) return NULL;
    cudaGraphExec_t made = NULL;
    const bool is_made =
        cuda_check(backend, cudaGraphInstantiate(&made, captured, 0), "cudaGraphInstantiate");
    cuda_check(backend, cudaGraphDestroy(captured), "cudaGraphDestroy");
    if (!is_made) return NULL;
    cuda->graphs = memory_reserve(cuda->graphs, &cuda->graph_capacity, cuda->graph_count + 1,
                                  sizeof(cudaGraphExec_t));
    return cuda->graphs[cuda->graph_count++] = made;
}

/* The first run is eager: cuBLAS then chooses and loads its kernels outside the capture, and what
 * runs only once is not worth the 2 ms of a capture. */
void cuda_replay(struct backend *backend, struct graph *graph, void (*issue)(void *),
                 void *context) {
    const struct cuda_context *cuda = cuda_context_of(backend);
    if (!graph->has_run || backend->timing || cuda->failure.code != STATUS_OK) {
        graph->has_run = true;
        issue(context);
        return;
    }
    if (!graph->captured)
        graph->captured = instantiate(backend, cuda_capture(backend, issue, context));
    if (cuda->failure.code == STATUS_OK)
        cuda_check(backend, cudaGraphLaunch(graph->captured, cuda->stream), "cudaGraphLaunch");
}

void cuda_destroy_graphs(struct backend *backend) {
    const struct cuda_context *cuda = cuda_context_of(backend);
    for (size_t i = 0; i < cuda->graph_count; i++)
        cuda_check(backend, cudaGraphExecDestroy(cuda->graphs[i]), "cudaGraphExecDestroy");
    free(cuda->graphs);
}
