/* nccl.c: the transport between GPUs. All calls go on one stream, in the order that they are made,
 * because two communicators that run at once can deadlock. */
#include "grid/transport.h"

#include "backend/cuda/context.h"
#include "base/log.h"
#include "base/memory.h"
#include "grid/watchdog.h"

#include <nccl.h>
#include <stdlib.h>

enum { AXES = 2 }; /* GRID_DATA and GRID_MODEL. */

#define BF16_IN_NCCL ((ncclDataType_t)9) /* Older releases declare ncclBfloat16 only for C++. */

struct nccl_transport {
    struct transport base;
    const struct grid *grid;
    cudaStream_t compute, stream;
    cudaEvent_t computed, communicated;
    ncclComm_t comms[AXES]; /* NULL for an axis of one rank. */
    bool is_joined;
    status failure; /* The first one. */
};

static void keep_failure(struct nccl_transport *self, status failure) {
    if (self->failure.code != STATUS_OK) return;
    self->failure = failure;
    watchdog_expect_stall(failure.message);
}

static bool check_cuda(struct nccl_transport *self, cudaError_t error, const char *what) {
    if (error == cudaSuccess) return true;
    cudaGetLastError(); /* Or the next launch would take the blame. */
    keep_failure(self, fail(STATUS_DEVICE, "%s failed on rank %d: %s.", what,
                            grid_rank(self->grid, GRID_ALL), cudaGetErrorString(error)));
    return false;
}

static void check_nccl(struct nccl_transport *self, ncclResult_t result, const char *what) {
    if (result == ncclSuccess) return;
    keep_failure(self, fail(STATUS_DEVICE,
                            "%s failed on rank %d: %s. %s\n"
                            "Run `t5mpi selftest` on the same nodes with NCCL_DEBUG=WARN.",
                            what, grid_rank(self->grid, GRID_ALL), ncclGetErrorString(result),
                            ncclGetLastError(NULL)));
}

/* A wait holds on to what the event had recorded at that moment, so one event serves every time. */
static void make_wait(struct nccl_transport *self, cudaStream_t waiter, cudaStream_t awaited,
                      cudaEvent_t event) {
    check_cuda(self, cudaEventRecord(event, awaited), "cudaEventRecord");
    check_cuda(self, cudaStreamWaitEvent(waiter, event, 0), "cudaStreamWaitEvent");
}

/* A collective starts even after a failure here, since the other ranks will wait for it. */
static struct nccl_transport *begin_collective(struct transport *transport) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    make_wait(self, self->stream, self->compute, self->computed);
    self->is_joined = false;
    return self;
}

static const ncclDataType_t types[] = {
    [DTYPE_F32] = ncclFloat32, [DTYPE_F64] = ncclFloat64, [DTYPE_BF16] = BF16_IN_NCCL,
    [DTYPE_F16] = ncclFloat16, [DTYPE_I32] = ncclInt32,
};

static void start_sum(struct transport *transport, enum grid_axis axis, tensor x) {
    struct nccl_transport *self = begin_collective(transport);
    check_nccl(self,
               ncclAllReduce(x.data, x.data, (size_t)tensor_count(x), types[x.type], ncclSum,
                             self->comms[axis], self->stream),
               "ncclAllReduce");
}

static void start_gather(struct transport *transport, enum grid_axis axis, tensor all) {
    struct nccl_transport *self = begin_collective(transport);
    const size_t bytes = tensor_bytes(all) / (size_t)grid_size(self->grid, axis);
    const char *mine = (const char *)all.data + bytes * (size_t)grid_rank(self->grid, axis);
    check_nccl(self,
               ncclAllGather(mine, all.data, bytes, ncclUint8, self->comms[axis], self->stream),
               "ncclAllGather");
}

static void start_scatter_sum(struct transport *transport, enum grid_axis axis, tensor all) {
    struct nccl_transport *self = begin_collective(transport);
    const int64_t rows = all.rows / grid_size(self->grid, axis);
    const tensor mine = tensor_rows(all, rows * grid_rank(self->grid, axis), rows);
    check_nccl(self,
               ncclReduceScatter(all.data, mine.data, (size_t)tensor_count(mine), types[all.type],
                                 ncclSum, self->comms[axis], self->stream),
               "ncclReduceScatter");
}

static void join(struct transport *transport) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    if (!self->is_joined) make_wait(self, self->compute, self->stream, self->communicated);
    self->is_joined = true;
}

static status check(struct transport *transport) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    for (int axis = 0; axis < AXES; axis++) {
        if (!self->comms[axis]) continue;
        ncclResult_t result = ncclSuccess;
        check_nccl(self, ncclCommGetAsyncError(self->comms[axis], &result),
                   "ncclCommGetAsyncError");
        check_nccl(self, result, "a collective");
    }
    return self->failure;
}

/* After a failure on any rank, collectives may never end, so all abort theirs and do not wait. */
static void close_transport(struct transport *transport) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    const bool is_sound = grid_agree(self->grid, check(transport)).code == STATUS_OK;
    watchdog_enter("the end of NCCL");
    if (is_sound) check_cuda(self, cudaStreamSynchronize(self->stream), "cudaStreamSynchronize");
    for (int axis = 0; axis < AXES; axis++) {
        ncclComm_t comm = self->comms[axis];
        if (comm)
            check_nccl(self, is_sound ? ncclCommDestroy(comm) : ncclCommAbort(comm),
                       "closing a communicator");
    }
    watchdog_leave();
    if (self->computed) check_cuda(self, cudaEventDestroy(self->computed), "cudaEventDestroy");
    if (self->communicated)
        check_cuda(self, cudaEventDestroy(self->communicated), "cudaEventDestroy");
    if (self->stream) check_cuda(self, cudaStreamDestroy(self->stream), "cudaStreamDestroy");
    if (is_sound && self->failure.code != STATUS_OK) log_warning("%s", self->failure.message);
    watchdog_expect_stall(NULL);
    free(self);
}

/* NCCL refuses two ranks on one GPU of a host, so each rank poses as a host, and they talk through
 * the network. The loopback interface serves only while they really are on one node. NCCL reads
 * these variables once, in its first call. */
static void pose_as_separate_hosts(const struct grid *grid) {
    char *host = string_format("t5mpi-rank-%d", grid_rank(grid, GRID_ALL));
    setenv("NCCL_HOSTID", host, true);
    free(host);
    if (grid_size(grid, GRID_NODE) == grid_size(grid, GRID_ALL))
        setenv("NCCL_SOCKET_IFNAME", "lo", false);
}

static bool create_event(struct nccl_transport *self, cudaEvent_t *event) {
    return check_cuda(self, cudaEventCreateWithFlags(event, cudaEventDisableTiming),
                      "cudaEventCreateWithFlags");
}

static status create_stream(struct nccl_transport *self) {
    if (check_cuda(self, cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking),
                   "cudaStreamCreateWithFlags") &&
        create_event(self, &self->computed))
        create_event(self, &self->communicated);
    return grid_agree(self->grid, self->failure);
}

static status connect_axis(struct nccl_transport *self, enum grid_axis axis) {
    const int size = grid_size(self->grid, axis), rank = grid_rank(self->grid, axis);
    if (size == 1) return OK;
    ncclUniqueId id = {{0}};
    if (rank == 0) check_nccl(self, ncclGetUniqueId(&id), "ncclGetUniqueId");
    TRY(grid_agree(self->grid, self->failure));

    watchdog_enter("the start of NCCL");
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, grid_comm(self->grid, axis));
    ncclComm_t comm = NULL;
    check_nccl(self, ncclCommInitRank(&comm, size, id, rank), "ncclCommInitRank");
    watchdog_leave();
    if (self->failure.code == STATUS_OK) self->comms[axis] = comm;
    return grid_agree(self->grid, self->failure);
}

static status connect_axes(struct nccl_transport *self) {
    TRY(create_stream(self));
    TRY(connect_axis(self, GRID_DATA));
    return connect_axis(self, GRID_MODEL);
}

status transport_open_nccl(struct transport **out, const struct grid *grid, struct backend *backend,
                           bool shares_devices) {
    if (shares_devices) pose_as_separate_hosts(grid);
    struct nccl_transport *self = memory_new(1, sizeof *self);
    *self = (struct nccl_transport){
        .base = {start_sum, start_gather, start_scatter_sum, join, check, close_transport},
        .grid = grid,
        .compute = cuda_context_of(backend)->stream,
        .is_joined = true,
    };
    const status connected = connect_axes(self);
    if (connected.code == STATUS_OK)
        *out = &self->base;
    else
        close_transport(&self->base);
    return connected;
}
