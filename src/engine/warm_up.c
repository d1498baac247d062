#include "engine/warm_up.h"

#include "backend/gpus.h"
#include "base/environment.h"
#include "base/log.h"

#include <inttypes.h>

enum {
    MIB = 1 << 20,
    LARGEST_COLLECTIVE = 64 * MIB,
    LATE_BYTES = 128 * MIB, /* For kernels that are loaded when a step first needs them. */
    RESERVE_STEP = 256 * MIB,
};

/* This rank's share of its GPU. */
struct gpu_share {
    int64_t free, total;
};

/* No rank goes on to take memory until all have measured, since some may share a GPU. */
static status measure(struct gpu_share *out, const struct session *session) {
    const status measured = gpus_measure_memory(&out->free, &out->total);
    out->free /= session->machine.gpu_users;
    out->total /= session->machine.gpu_users;
    return grid_agree(session->grid,
                      status_within(measured, "rank %d", grid_rank(session->grid, GRID_ALL)));
}

/* NCCL chooses an algorithm by kind and size, and takes its buffers when it first uses it. */
static status run_collectives(struct grid *grid, tensor buffer) {
    const int64_t counts[] = {1, buffer.cols / 128, buffer.cols};
    for (enum grid_axis axis = GRID_DP; axis <= GRID_TP; axis++)
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            const int ranks = grid_size(grid, axis);
            const tensor all =
                tensor_of(buffer.data, buffer.type, ranks, max_of(1, counts[i] / ranks));
            grid_start_all_reduce(grid, axis, all);
            grid_start_reduce_scatter(grid, axis, all);
            grid_all_gather(grid, axis, all);
        }
    return grid_finish(grid);
}

/* A collective moves a small part of a rank's tensors, so a small model needs no large trial. */
static status measure_after_collectives(struct gpu_share *out, struct session *session) {
    struct grid *grid = session->grid;
    if (grid_size(grid, GRID_ALL) == 1) return measure(out, session);
    const int64_t bytes = min_of(session->plan.footprint.total / 8, LARGEST_COLLECTIVE);
    const int64_t count = max_of(bytes / (int64_t)sizeof(float), grid_size(grid, GRID_ALL));
    tensor buffer = tensor_of(NULL, DTYPE_F32, 1, count);
    status result =
        grid_agree(grid, backend_allocate(session->backend, &buffer.data, tensor_bytes(buffer),
                                          false, "starting NCCL"));
    if (result.code == STATUS_OK) {
        OP(session->backend, zero, buffer);
        result = run_collectives(grid, buffer);
    }
    if (result.code == STATUS_OK) result = measure(out, session);
    out->free += (int64_t)tensor_bytes(buffer);
    backend_release(session->backend, buffer.data, false);
    return result;
}

static void log_libraries(const struct session *session, struct gpu_share before,
                          struct gpu_share after) {
    int64_t taken[] = {before.total - before.free, max_of(0, before.free - after.free)};
    grid_host_all_reduce(session->grid, GRID_ALL, taken, COUNT_OF(taken), MPI_INT64_T, MPI_MAX);
    log_info("Beside the model: %s for CUDA, cuBLAS and other programs, and %s for NCCL. "
             "grid.reserve is %s.",
             human_bytes((double)taken[0]).text, human_bytes((double)taken[1]).text,
             human_bytes((double)session->plan.reserve).text);
}

/* The rank with the least room speaks, so that its remedy suits all. A GPU in the host's memory
 * does not count the page cache as free, so what it reports proves nothing. */
static status require_room(const struct session *session, int64_t free_bytes) {
    const int64_t room =
        session->machine.gpu_uses_host_memory ? INT64_MAX : max_of(0, free_bytes - LATE_BYTES);
    int64_t least = room;
    grid_host_all_reduce(session->grid, GRID_ALL, &least, 1, MPI_INT64_T, MPI_MIN);
    if (room > least || session->plan.footprint.total <= room) return OK;
    const int64_t reserve = round_up(session->machine.memory - room, RESERVE_STEP);
    return settings_refuse(
        session->settings, "grid.reserve",
        "the plan needs %s of each GPU, but CUDA, cuBLAS, NCCL and other programs leave rank %d on "
        "%s only %s.\nSet grid.reserve=%" PRId64
        "MiB to plan for that, or end any other program that `nvidia-smi` shows there.",
        human_bytes((double)session->plan.footprint.total).text, grid_rank(session->grid, GRID_ALL),
        host_name().text, human_bytes((double)room).text, reserve / MIB);
}

status warm_up_gpus(struct session *session) {
    struct gpu_share before = {0}, after = {0};
    TRY(measure(&before, session));
    TRY(binding_connect(session->backend, session->grid));
    TRY(measure_after_collectives(&after, session));
    log_libraries(session, before, after);
    return grid_agree(session->grid, require_room(session, after.free));
}
