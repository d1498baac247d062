/* nccl_absent.c: takes the place of nccl.c in a build without the CUDA toolkit. */
#include "grid/transport.h"

status transport_open_nccl(struct transport **out, const struct grid *grid,
                           struct backend *backend) {
    (void)out, (void)grid, (void)backend;
    return fail(STATUS_DEVICE, "this t5mpi was built without NCCL.");
}
