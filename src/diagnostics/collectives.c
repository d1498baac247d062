/* collectives.c: each collective on each axis, on small integers that add up exactly. */
#include "diagnostics/parts.h"

#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { SHARD = 30011 }; /* Elements from each rank: a prime, so that no split of it is even. */

enum collective { ALL_REDUCE, OVERLAPPED_ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER };

struct exchange {
    struct selftest *test;
    enum collective collective;
    enum grid_axis axis;
    tensor host, device; /* One row for an all-reduce, and else one for each rank. */
};

/* An element of the input of rank `place` in this rank's group along the axis. */
static double brought(const struct exchange *e, int64_t place, int64_t index) {
    const struct grid *grid = e->test->grid;
    const int64_t dp_rank = e->axis == GRID_DP ? place : grid_rank(grid, GRID_DP);
    const int64_t tp_rank = e->axis == GRID_TP ? place : grid_rank(grid, GRID_TP);
    const int64_t rank = dp_rank * grid_size(grid, GRID_TP) + tp_rank;
    return (double)(random_bits((uint64_t)rank, (uint64_t)index) % 3) - 1;
}

static double expected(const struct exchange *e, int64_t row, int64_t index) {
    if (e->collective == ALL_GATHER) return brought(e, row, index);
    double sum = 0;
    for (int place = 0; place < grid_size(e->test->grid, e->axis); place++)
        sum += brought(e, place, row * SHARD + index);
    return sum;
}

/* Nothing waits between the copies and the collective, so a missing order between them shows. */
static status exchange(const struct exchange *e) {
    struct grid *grid = e->test->grid;
    struct backend *backend = e->test->backend;
    const int place = grid_rank(grid, e->axis);
    const tensor mine = e->collective == ALL_GATHER ? tensor_rows(e->host, place, 1) : e->host;
    for (int64_t i = 0; i < tensor_count(mine); i++)
        tensor_set(mine, i / SHARD, i % SHARD, brought(e, place, i));
    OP(backend, upload, e->device.data, e->host.data, tensor_bytes(e->host));
    switch (e->collective) {
    case ALL_REDUCE: grid_all_reduce(grid, e->axis, e->device); break;
    case ALL_GATHER: grid_all_gather(grid, e->axis, e->device); break;
    case REDUCE_SCATTER:
        grid_start_reduce_scatter(grid, e->axis, e->device);
        grid_wait_collectives(grid, e->axis);
        break;
    case OVERLAPPED_ALL_REDUCE:
        grid_begin_group(grid);
        grid_start_all_reduce(grid, e->axis, tensor_cols(e->device, 0, SHARD / 2));
        grid_start_all_reduce(grid, e->axis, tensor_cols(e->device, SHARD / 2, SHARD - SHARD / 2));
        grid_end_group(grid);
        grid_wait_collectives(grid, e->axis);
    }
    OP(backend, download, e->host.data, e->device.data, tensor_bytes(e->host));
    return grid_finish(grid);
}

static status compare(const struct exchange *e, const char *name) {
    const struct range rows = e->collective == REDUCE_SCATTER
                                  ? (struct range){grid_rank(e->test->grid, e->axis), 1}
                                  : (struct range){0, e->host.rows};
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        for (int64_t i = 0; i < SHARD; i++)
            if (tensor_get(e->host, row, i) != expected(e, row, i))
                return fail(STATUS_DEVICE, "the %s gives %g in element %" PRId64 ", not %g.", name,
                            tensor_get(e->host, row, i), row * SHARD + i, expected(e, row, i));
    return OK;
}

static status allocate(struct exchange *e) {
    struct backend *backend = e->test->backend;
    const size_t bytes = tensor_bytes(e->host);
    TRY(backend_allocate(backend, &e->host.data, bytes, true, "the self-test"));
    memset(e->host.data, 0, bytes);
    return backend_allocate(backend, &e->device.data, bytes, false, "the self-test");
}

static status check(struct selftest *test, enum collective collective, enum grid_axis axis,
                    enum dtype type) {
    static const char *const names[] = {"all-reduce", "overlapped all-reduce", "all-gather",
                                        "reduce-scatter"};
    const int ranks = grid_size(test->grid, axis);
    const tensor shape = tensor_of(NULL, type, collective >= ALL_GATHER ? ranks : 1, SHARD);
    struct exchange e = {test, collective, axis, shape, shape};
    char name[64];
    snprintf(name, sizeof name, "%s %s, %s", dtype_name(type), names[collective],
             selftest_axis_name(axis));

    status result = grid_agree(test->grid, allocate(&e));
    if (result.code == STATUS_OK) result = exchange(&e);
    if (result.code == STATUS_OK)
        selftest_verdict(test, name, compare(&e, name), "%d ranks", ranks);
    backend_release(test->backend, e.host.data, true);
    backend_release(test->backend, e.device.data, false);
    return result;
}

status selftest_collectives(struct selftest *test) {
    const enum dtype compute = test->backend->compute, accum = test->backend->accum;
    for (enum grid_axis axis = GRID_DP; axis <= GRID_TP; axis++) {
        if (grid_size(test->grid, axis) == 1) continue;
        if (compute != accum) TRY(check(test, ALL_REDUCE, axis, compute));
        TRY(check(test, ALL_REDUCE, axis, accum));
        if (accum != DTYPE_F64) TRY(check(test, ALL_REDUCE, axis, DTYPE_F64));
        TRY(check(test, OVERLAPPED_ALL_REDUCE, axis, accum));
        TRY(check(test, ALL_GATHER, axis, accum));
        if (axis == GRID_DP) TRY(check(test, REDUCE_SCATTER, axis, accum));
    }
    return OK;
}
