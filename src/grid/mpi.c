/* mpi.c: the transport for tensors in host memory. Its collectives finish before they return. */
#include "grid/transport.h"

#include "base/auto.h"
#include "base/bf16.h"
#include "base/memory.h"

#include <limits.h>
#include <stdlib.h>

/* MPI takes a temporary as large as the message, and counts in ints. */
enum { ELEMENTS_PER_CALL = 1 << 20 };

struct mpi_transport {
    struct transport base;
    const struct grid *grid;
    MPI_Op bf16_sum, fp16_sum;
};

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes this signature. */
static void add_bf16(void *addends, void *sums, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) {
        uint16_t *sum = (uint16_t *)sums + i;
        *sum = bf16_bits(bf16_value(*sum) + bf16_value(((const uint16_t *)addends)[i]));
    }
}

/* Only the reference back end has fp16 in host memory, so this need not be fast.
 * NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes this signature. */
static void add_fp16(void *addends, void *sums, int *count, MPI_Datatype *type) {
    (void)type;
    const tensor addend = tensor_of(addends, DTYPE_F16, 1, *count);
    const tensor sum = tensor_of(sums, DTYPE_F16, 1, *count);
    for (int i = 0; i < *count; i++)
        tensor_set(sum, 0, i, tensor_get(sum, 0, i) + tensor_get(addend, 0, i));
}

static MPI_Op sum_of(const struct mpi_transport *transport, enum dtype type) {
    switch (type) {
    case DTYPE_BF16: return transport->bf16_sum;
    case DTYPE_F16: return transport->fp16_sum;
    default: return MPI_SUM;
    }
}

static MPI_Datatype mpi_type(enum dtype type) {
    switch (type) {
    case DTYPE_F32: return MPI_FLOAT;
    case DTYPE_F64: return MPI_DOUBLE;
    case DTYPE_I32: return MPI_INT32_T;
    default: return MPI_UINT16_T;
    }
}

static void all_reduce(const struct mpi_transport *transport, enum grid_axis axis, tensor x) {
    const tensor flat = tensor_of(x.data, x.type, 1, tensor_count(x));
    for (int64_t first = 0; first < flat.cols; first += ELEMENTS_PER_CALL) {
        const tensor part = tensor_cols(flat, first, min_of(ELEMENTS_PER_CALL, flat.cols - first));
        MPI_Allreduce(MPI_IN_PLACE, part.data, (int)part.cols, mpi_type(x.type),
                      sum_of(transport, x.type), grid_comm(transport->grid, axis));
    }
}

static void all_gather(const struct grid *grid, enum grid_axis axis, tensor all) {
    const int64_t each = tensor_count(all) / grid_size(grid, axis);
    REQUIRE(each <= INT_MAX);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all.data, (int)each, mpi_type(all.type),
                  grid_comm(grid, axis));
}

/* A piece of each rank's shard is packed, so that MPI's temporaries stay small. */
static void reduce_scatter(const struct mpi_transport *transport, enum grid_axis axis, tensor all) {
    const int ranks = grid_size(transport->grid, axis);
    const tensor shards = tensor_of(all.data, all.type, ranks, tensor_count(all) / ranks);
    const int64_t most = min_of(shards.cols, divide_up(ELEMENTS_PER_CALL, ranks));
    AUTO_FREE void *packed = memory_new((size_t)(ranks * most), dtype_size(all.type));
    for (int64_t first = 0; first < shards.cols; first += most) {
        const tensor pieces = tensor_cols(shards, first, min_of(most, shards.cols - first));
        tensor_convert(tensor_of(packed, all.type, ranks, pieces.cols), pieces);
        MPI_Reduce_scatter_block(
            packed, tensor_rows(pieces, grid_rank(transport->grid, axis), 1).data, (int)pieces.cols,
            mpi_type(all.type), sum_of(transport, all.type), grid_comm(transport->grid, axis));
    }
}

static void start(struct transport *base, const struct group *group) {
    const struct mpi_transport *transport = (struct mpi_transport *)base;
    for (const tensor *x = group->tensors; x < group->tensors + group->count; x++) {
        if (group->collective == ALL_REDUCE) all_reduce(transport, group->axis, *x);
        if (group->collective == ALL_GATHER) all_gather(transport->grid, group->axis, *x);
        if (group->collective == REDUCE_SCATTER) reduce_scatter(transport, group->axis, *x);
    }
}

static void wait_for(struct transport *base, enum grid_axis axis, int64_t mark) {
    (void)base, (void)axis, (void)mark;
}

static status check(struct transport *base) {
    (void)base;
    return OK; /* MPI's errors are fatal. */
}

static void close_transport(struct transport *base) {
    MPI_Op_free(&((struct mpi_transport *)base)->bf16_sum);
    MPI_Op_free(&((struct mpi_transport *)base)->fp16_sum);
    free(base);
}

status transport_open_mpi(struct transport **out, const struct grid *grid) {
    struct mpi_transport *transport = memory_new(1, sizeof *transport);
    transport->base = (struct transport){start, wait_for, check, close_transport};
    transport->grid = grid;
    MPI_Op_create(add_bf16, true, &transport->bf16_sum);
    MPI_Op_create(add_fp16, true, &transport->fp16_sum);
    *out = &transport->base;
    return OK;
}
