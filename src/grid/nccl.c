/* nccl.c: the transport between GPUs. Two communicators deadlock if GPUs begin their kernels in
 * different orders. Every rank makes its calls in one order, and either NCCL keeps to it across a
 * stream for each axis, or both axes share one stream. */
#include "grid/transport.h"

#include "backend/cuda/context.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/memory.h"
#include "watchdog/watchdog.h"

#include <nccl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { AXES = 2 }; /* GRID_DP and GRID_TP. */
enum { FIRST_VERSION_THAT_ORDERS_LAUNCHES = 22600 };
enum { POLL_NANOSECONDS = 20 * 1000 * 1000 };

#define BF16_IN_NCCL ((ncclDataType_t)9) /* Older releases declare ncclBfloat16 only for C++. */

struct nccl_transport {
    struct transport base;
    const struct grid *grid;
    cudaStream_t compute, streams[AXES];
    int stream_count;
    cudaEvent_t computed, ends[AXES][REMEMBERED_MARKS];

    pthread_t poller;
    pthread_mutex_t comms_lock; /* No communicator may be aborted while a call is using it. */
    ncclComm_t comms[AXES];     /* NULL for an axis of one rank, and after an abort. */

    pthread_mutex_t lock; /* For these two. It is never held during a call that can block. */
    bool is_polling;
    status failure; /* The first one. */
};

static void keep_failure(struct nccl_transport *self, status failure) {
    pthread_mutex_lock(&self->lock);
    if (self->failure.code == STATUS_OK) {
        self->failure = failure;
        watchdog_expect_stall(failure);
    }
    pthread_mutex_unlock(&self->lock);
}

static status check(struct transport *transport) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    pthread_mutex_lock(&self->lock);
    const status failure = self->failure;
    pthread_mutex_unlock(&self->lock);
    return failure;
}

static bool check_cuda(struct nccl_transport *self, cudaError_t error, const char *what) {
    if (error == cudaSuccess) return true;
    cudaGetLastError(); /* Or the next launch would take the blame. */
    keep_failure(self, fail(STATUS_DEVICE, "%s failed on rank %d on %s: %s.", what,
                            grid_rank(self->grid, GRID_ALL), host_name().text,
                            cudaGetErrorString(error)));
    return false;
}

static void keep_nccl_failure(struct nccl_transport *self, ncclResult_t result, const char *what,
                              bool is_peer_lost) {
    keep_failure(self,
                 fail(is_peer_lost ? STATUS_PEER_LOST : STATUS_DEVICE,
                      "%s failed on rank %d on %s: %s. %.600s\n%s `t5mpi selftest` on the same "
                      "nodes with NCCL_DEBUG=WARN.",
                      what, grid_rank(self->grid, GRID_ALL), host_name().text,
                      ncclGetErrorString(result), ncclGetLastError(NULL),
                      is_peer_lost ? "The same command resumes from the last checkpoint. If "
                                     "this happens again, run"
                                   : "Run"));
}

static void check_nccl(struct nccl_transport *self, ncclResult_t result, const char *what) {
    if (result != ncclSuccess) keep_nccl_failure(self, result, what, result == ncclRemoteError);
}

/* ---- Errors that come later ---- */

/* Ends the collectives in flight, which leaves their tensors undefined. The aborts are grouped
 * because each waits for the GPU, which the other communicator may be holding up. */
static void abort_comms(struct nccl_transport *self) {
    pthread_mutex_lock(&self->comms_lock);
    check_nccl(self, ncclGroupStart(), "ncclGroupStart");
    for (int axis = 0; axis < AXES; axis++) {
        if (self->comms[axis]) check_nccl(self, ncclCommAbort(self->comms[axis]), "ncclCommAbort");
        self->comms[axis] = NULL;
    }
    check_nccl(self, ncclGroupEnd(), "ncclGroupEnd");
    pthread_mutex_unlock(&self->comms_lock);
}

/* NCCL reports a broken connection as a remote error or, from some transports, a system error. */
static bool find_async_error(struct nccl_transport *self) {
    for (int axis = 0; axis < AXES; axis++) {
        if (!self->comms[axis]) continue;
        ncclResult_t error = ncclSuccess;
        check_nccl(self, ncclCommGetAsyncError(self->comms[axis], &error), "ncclCommGetAsyncError");
        if (error == ncclSuccess) continue;
        keep_nccl_failure(self, error, "a collective",
                          error == ncclRemoteError || error == ncclSystemError);
        return true;
    }
    return false;
}

static bool is_polling(struct nccl_transport *self) {
    pthread_mutex_lock(&self->lock);
    const bool polls = self->is_polling;
    pthread_mutex_unlock(&self->lock);
    return polls;
}

/* After a network error a collective never completes, and the host blocks in whichever launch, copy
 * or wait comes next. So a thread looks for errors, and aborts to release the host. If the host is
 * blocked inside NCCL, or the other ranks do not notice, the watchdog ends the job. */
static void *poll_for_errors(void *context) {
    struct nccl_transport *self = context;
    while (is_polling(self)) {
        if (find_async_error(self)) abort_comms(self);
        nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
    }
    return NULL;
}

static status start_polling(struct nccl_transport *self) {
    self->is_polling = true;
    if (pthread_create(&self->poller, NULL, poll_for_errors, self) == 0) return OK;
    self->is_polling = false;
    return fail(STATUS_DEVICE, "%s cannot start a thread. Raise its limit, `ulimit -u`.",
                host_name().text);
}

static void stop_polling(struct nccl_transport *self) {
    if (!is_polling(self)) return;
    pthread_mutex_lock(&self->lock);
    self->is_polling = false;
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->poller, NULL);
}

/* ---- Collectives ---- */

static const ncclDataType_t types[] = {
    [DTYPE_F32] = ncclFloat32, [DTYPE_F64] = ncclFloat64, [DTYPE_BF16] = BF16_IN_NCCL,
    [DTYPE_F16] = ncclFloat16, [DTYPE_I32] = ncclInt32,
};

static cudaStream_t stream_of(const struct nccl_transport *self, enum grid_axis axis) {
    return self->streams[(int)axis % self->stream_count];
}

static ncclResult_t issue(const struct nccl_transport *self, const struct group *group, tensor x) {
    const int64_t rows = x.rows / grid_size(self->grid, group->axis);
    const tensor mine = tensor_rows(x, rows * grid_rank(self->grid, group->axis), rows);
    ncclComm_t comm = self->comms[group->axis];
    cudaStream_t stream = stream_of(self, group->axis);
    switch (group->collective) {
    case ALL_REDUCE:
        return ncclAllReduce(x.data, x.data, (size_t)tensor_count(x), types[x.type], ncclSum, comm,
                             stream);
    case ALL_GATHER:
        return ncclAllGather(mine.data, x.data, tensor_bytes(mine), ncclUint8, comm, stream);
    default:
        return ncclReduceScatter(x.data, mine.data, (size_t)tensor_count(mine), types[x.type],
                                 ncclSum, comm, stream);
    }
}

/* NCCL does the work, and so meets most errors, at the group's end. */
static void issue_group(struct nccl_transport *self, const struct group *group) {
    static const char *const names[] = {[ALL_REDUCE] = "ncclAllReduce",
                                        [ALL_GATHER] = "ncclAllGather",
                                        [REDUCE_SCATTER] = "ncclReduceScatter"};
    check_nccl(self, ncclGroupStart(), "ncclGroupStart");
    for (int i = 0; i < group->count; i++)
        check_nccl(self, issue(self, group, group->tensors[i]), names[group->collective]);
    check_nccl(self, ncclGroupEnd(), names[group->collective]);
}

/* After an abort there is no communicator. After any other failure the group still starts, since
 * the other ranks will wait for it. A wait holds on to what its event had recorded at that moment,
 * so events can be recorded again. */
static void start(struct transport *transport, const struct group *group) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    cudaStream_t stream = stream_of(self, group->axis);
    check_cuda(self, cudaEventRecord(self->computed, self->compute), "cudaEventRecord");
    check_cuda(self, cudaStreamWaitEvent(stream, self->computed, 0), "cudaStreamWaitEvent");
    pthread_mutex_lock(&self->comms_lock);
    if (self->comms[group->axis]) issue_group(self, group);
    pthread_mutex_unlock(&self->comms_lock);
    cudaEvent_t end = self->ends[group->axis][group->mark % REMEMBERED_MARKS];
    check_cuda(self, cudaEventRecord(end, stream), "cudaEventRecord");
}

static void wait_for(struct transport *transport, enum grid_axis axis, int64_t mark) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    cudaEvent_t end = self->ends[axis][mark % REMEMBERED_MARKS];
    check_cuda(self, cudaStreamWaitEvent(self->compute, end, 0), "cudaStreamWaitEvent");
}

/* ---- Opening and closing ---- */

static void destroy_comms(struct nccl_transport *self) {
    for (int axis = 0; axis < AXES; axis++)
        if (self->comms[axis])
            check_nccl(self, ncclCommDestroy(self->comms[axis]), "closing a communicator");
}

static void destroy_event(struct nccl_transport *self, cudaEvent_t event) {
    if (event) check_cuda(self, cudaEventDestroy(event), "cudaEventDestroy");
}

static void destroy_streams(struct nccl_transport *self) {
    destroy_event(self, self->computed);
    for (int axis = 0; axis < AXES; axis++)
        for (int i = 0; i < REMEMBERED_MARKS; i++) destroy_event(self, self->ends[axis][i]);
    for (int i = 0; i < AXES && self->streams[i]; i++)
        check_cuda(self, cudaStreamDestroy(self->streams[i]), "cudaStreamDestroy");
}

/* After a failure on any rank, collectives may never end, so all abort theirs and do not wait. */
static void close_transport(struct transport *transport) {
    struct nccl_transport *self = (struct nccl_transport *)transport;
    const status agreed = grid_agree(self->grid, check(transport));
    const bool is_sound = agreed.code == STATUS_OK;
    watchdog_enter("the end of NCCL");
    for (int i = 0; is_sound && i < self->stream_count; i++)
        check_cuda(self, cudaStreamSynchronize(self->streams[i]), "cudaStreamSynchronize");
    if (!is_sound) watchdog_expect_stall(agreed); /* An abort can hang too. */
    stop_polling(self);
    if (is_sound)
        destroy_comms(self);
    else
        abort_comms(self);
    watchdog_leave();
    destroy_streams(self);
    if (is_sound && self->failure.code != STATUS_OK) log_warning("%s", self->failure.message);
    watchdog_expect_stall(OK);
    free(self);
}

/* NCCL reads the variable once in a process, so only `main` may set it. */
static bool orders_launches(void) {
    const char *wish = environment_value("NCCL_LAUNCH_ORDER_IMPLICIT");
    int version = 0;
    ncclGetVersion(&version);
    return version >= FIRST_VERSION_THAT_ORDERS_LAUNCHES && wish && strcmp(wish, "1") == 0;
}

static void create_event(struct nccl_transport *self, cudaEvent_t *event) {
    check_cuda(self, cudaEventCreateWithFlags(event, cudaEventDisableTiming),
               "cudaEventCreateWithFlags");
}

/* At the same priority, a matmul's blocks could take every SM before a collective got one. */
static status create_streams(struct nccl_transport *self) {
    int highest = 0;
    check_cuda(self, cudaDeviceGetStreamPriorityRange(NULL, &highest),
               "cudaDeviceGetStreamPriorityRange");
    for (int i = 0; i < self->stream_count && self->failure.code == STATUS_OK; i++)
        check_cuda(self,
                   cudaStreamCreateWithPriority(&self->streams[i], cudaStreamNonBlocking, highest),
                   "cudaStreamCreateWithPriority");
    create_event(self, &self->computed);
    for (int axis = 0; axis < AXES; axis++)
        for (int i = 0; i < REMEMBERED_MARKS; i++) create_event(self, &self->ends[axis][i]);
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
    TRY(create_streams(self));
    TRY(connect_axis(self, GRID_DP));
    TRY(connect_axis(self, GRID_TP));
    return grid_agree(self->grid, start_polling(self));
}

status transport_open_nccl(struct transport **out, const struct grid *grid,
                           struct backend *backend) {
    struct nccl_transport *self = memory_new(1, sizeof *self);
    *self = (struct nccl_transport){
        .base = {start, wait_for, check, close_transport},
        .grid = grid,
        .compute = cuda_context_of(backend)->stream,
        .stream_count = orders_launches() ? AXES : 1,
        .comms_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    const status connected = connect_axes(self);
    if (connected.code == STATUS_OK)
        *out = &self->base;
    else
        close_transport(&self->base);
    return connected;
}
