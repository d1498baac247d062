/* graphs.h: CUDA graphs, which launch many small ops at the price of one. */
#pragma once
#include "backend/cuda/context.h"

/* Records the ops that `issue` calls, without running them. Returns NULL after a failure. */
cudaGraph_t cuda_capture(struct backend *backend, void (*issue)(void *), void *context);
void cuda_destroy_graphs(struct backend *backend);
