/* absent.c: takes the place of this folder in a build without the CUDA toolkit. */
#include "backend/algorithms.h"
#include "backend/gpus.h"

status gpus_list(struct gpu *gpus, int *count) {
    (void)gpus;
    *count = 0;
    return fail(STATUS_BAD_INPUT, "this t5mpi was built without the CUDA toolkit");
}

const char *gpus_remedy(void) {
    return "Rebuild it with nvcc on PATH (on a cluster, load the CUDA and NCCL modules first)";
}

status gpus_measure_memory(int64_t *free_bytes, int64_t *total_bytes) {
    *free_bytes = *total_bytes = 0;
    return fail(STATUS_DEVICE, "this t5mpi was built without the CUDA toolkit.");
}

const char *gpus_build_description(void) { return "not built"; }

status cuda_open(struct backend *backend) {
    (void)backend;
    return fail(STATUS_BAD_INPUT, "this t5mpi was built without the CUDA toolkit.\n"
                                  "Rebuild it with nvcc on PATH, or set run.device = \"cpu\".");
}

status cuda_try_algorithms(struct tuning_trial *out, struct backend *backend, struct matmul shape) {
    (void)out, (void)shape;
    return cuda_open(backend);
}
