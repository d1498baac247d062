/* fresh_recording.c: the linker puts this around cuda_replay. It records the ops again, and the
 * emulator aborts if the graph that is then launched has other calls or arguments. */
#include "backend/cuda/graphs.h"
#include "backend/op_list.h"

OP_TYPE(replay) checked_replay __asm__("__wrap_cuda_replay");
OP_TYPE(replay) real_replay __asm__("__real_cuda_replay");

void checked_replay(struct backend *backend, struct graph *graph, void (*issue)(void *),
                    void *context) {
    cudaGraph_t fresh = graph->captured ? cuda_capture(backend, issue, context) : NULL;
    emulatedExpectGraph(fresh);
    real_replay(backend, graph, issue, context);
    emulatedExpectGraph(NULL);
    if (fresh) cuda_check(backend, cudaGraphDestroy(fresh), "cudaGraphDestroy");
}
