/* speeds.c: how fast memory, matmuls and the links between ranks are. All ranks work at
 * once, as they do in a job, and the slowest one counts. */
#include "diagnostics/parts.h"

#include "base/clock.h"
#include "base/random.h"

#include <stdio.h>
#include <string.h>

/* Square matrices double their side until REPEATS runs take long enough to time. */
enum { LEAST_SIDE = 64, MOST_SIDE = 8192, REPEATS = 8 };
static const double enough_seconds = 0.03;

enum work { COPY, MATMUL, UPLOAD, DOWNLOAD, ALL_REDUCE };

struct gauge {
    struct selftest *test;
    enum work work;
    enum grid_axis axis; /* Of an all-reduce. */
    tensor x, y, host;
};

static void run_once(const struct gauge *g) {
    struct backend *backend = g->test->backend;
    const struct matmul square = {.c = g->y, .a = g->x, .b = g->x, .alpha = 1};
    switch (g->work) {
    case COPY: OP(backend, convert, g->y, g->x, (struct mask){0}); break;
    case MATMUL: OP(backend, multiply, &square); break;
    case UPLOAD: OP(backend, upload, g->x.data, g->host.data, tensor_bytes(g->x)); break;
    case DOWNLOAD: OP(backend, download, g->host.data, g->x.data, tensor_bytes(g->x)); break;
    case ALL_REDUCE: grid_all_reduce(g->test->grid, g->axis, g->x); break;
    }
}

/* Random rows, repeated: a GPU multiplies zeros faster than it does anything real. */
static void fill(tensor host) {
    const tensor pattern = tensor_rows(host, 0, LEAST_SIDE);
    for (int64_t i = 0; i < tensor_count(pattern); i++)
        tensor_set(pattern, i / host.cols, i % host.cols, random_uniform(0, (uint64_t)i) - 0.5);
    for (int64_t row = LEAST_SIDE; row < host.rows; row += LEAST_SIDE)
        memcpy(tensor_rows(host, row, LEAST_SIDE).data, pattern.data, tensor_bytes(pattern));
}

static status prepare(struct gauge *g) {
    struct backend *backend = g->test->backend;
    const size_t bytes = tensor_bytes(g->x);
    const int64_t side = g->x.rows;
    TRY(backend_reserve(backend, &(struct workload){.tokens = side, .width = side}));
    TRY(backend_allocate(backend, &g->x.data, bytes, false, "the self-test"));
    TRY(backend_allocate(backend, &g->y.data, bytes, false, "the self-test"));
    TRY(backend_allocate(backend, &g->host.data, bytes, true, "the self-test"));
    fill(g->host);
    return backend_write(backend, g->x, g->host.data);
}

static status time_runs(double *seconds, struct gauge *g) {
    struct grid *grid = g->test->grid;
    TRY(grid_agree(grid, prepare(g)));
    run_once(g);
    TRY(grid_finish(grid));
    const double started = clock_seconds();
    for (int i = 0; i < REPEATS; i++) run_once(g);
    TRY(grid_finish(grid));
    *seconds = clock_seconds() - started;
    grid_host_all_reduce(grid, GRID_ALL, seconds, 1, MPI_DOUBLE, MPI_MAX);
    return OK;
}

static void report(const struct gauge *g, const char *name, double seconds) {
    const double bytes = (double)tensor_bytes(g->x), side = (double)g->x.rows;
    if (g->work == MATMUL)
        selftest_figure(g->test, name, "%.4g TFLOP/s in %s, at a size of %.0f",
                        2e-12 * side * side * side / seconds,
                        precision_name(g->test->device.precision), side);
    else /* A copy moves each byte twice. */
        selftest_figure(g->test, name, "%.4g GB/s, on %s",
                        (g->work == COPY ? 2e-9 : 1e-9) * bytes / seconds, human_bytes(bytes).text);
}

/* A ring sends all but one rank's part twice, and each TP rank of a node has a ring of its own. */
static void report_network(const struct gauge *g, double seconds) {
    const struct grid *grid = g->test->grid;
    const int node_ranks = grid_node_ranks(grid), ranks = grid_size(grid, GRID_DP);
    if (node_ranks == grid_size(grid, GRID_ALL)) return;
    const double rings = (double)min_of(grid_size(grid, GRID_TP), node_ranks);
    const double sent = 2 * (double)tensor_bytes(g->x) * (ranks - 1) / ranks;
    selftest_figure(g->test, "speed of the network", "plan with grid.network=%.3fGB/s",
                    1e-9 * rings * sent / seconds);
}

static status measure(struct selftest *test, const char *name, enum work work,
                      enum grid_axis axis) {
    struct backend *backend = test->backend;
    const enum dtype type = work == MATMUL ? backend->compute : backend->accum;
    for (int64_t side = LEAST_SIDE;; side *= 2) {
        const tensor shape = tensor_of(NULL, type, side, side);
        struct gauge g = {test, work, axis, shape, shape, shape};
        double seconds = 0;
        const status timed = time_runs(&seconds, &g);
        backend_release(backend, g.x.data, false);
        backend_release(backend, g.y.data, false);
        backend_release(backend, g.host.data, true);
        TRY(timed);
        if (seconds < enough_seconds && side < MOST_SIDE) continue;
        report(&g, name, seconds / REPEATS);
        if (axis == GRID_DP && test->device.kind == BACKEND_CUDA)
            report_network(&g, seconds / REPEATS);
        return OK;
    }
}

status selftest_speeds(struct selftest *test) {
    TRY(measure(test, "speed of memory", COPY, GRID_ALL));
    TRY(measure(test, "speed of matmuls", MATMUL, GRID_ALL));
    if (test->device.kind == BACKEND_CUDA) {
        TRY(measure(test, "speed of uploads", UPLOAD, GRID_ALL));
        TRY(measure(test, "speed of downloads", DOWNLOAD, GRID_ALL));
    }
    for (enum grid_axis axis = GRID_DP; axis <= GRID_TP; axis++) {
        char name[64];
        snprintf(name, sizeof name, "speed of all-reduce, %s", selftest_axis_name(axis));
        if (grid_size(test->grid, axis) > 1) TRY(measure(test, name, ALL_REDUCE, axis));
    }
    return OK;
}
