/* absorbed.h: fp32 decoding in which all heads read one wide key head that is also the value: the
 * encoder's output. See model/layers/absorbed_attention.h.
 *
 * The heads of a query are the rows of two small matmuls with each block of keys. A head sums as it
 * would alone. */
#pragma once
#include "backend/cpu/vector/decoding.h"
#include "backend/cpu/vector/matmul.h"

enum { ABSORBED_HEADS = 16 }; /* The most that a thread takes together. */

/* For each thread: the heads' queries and results. */
static int64_t absorbed_floats(int64_t width) { return width * 2 * ABSORBED_HEADS; }

static int64_t absorbed_scratch(const struct backend *backend, int64_t width) {
    return backend->request.threads * absorbed_floats(width);
}

struct absorbed_job {
    const struct cached_attention *op;
    float *scratch;
    int64_t run, runs; /* A query's heads are taken in runs of this many. */
};

static void attend_absorbed_run(const struct cached_attention *a, int64_t query, struct range heads,
                                float *room) {
    const int64_t width = a->head_size, length = a->source.lookup.lengths[query];
    const struct matrix q = {room, width}, out = rows_from(q, ABSORBED_HEADS);
    _Alignas(64) float weights[ABSORBED_HEADS][CACHED_KEYS] = {{0}};
    struct reader readers[ABSORBED_HEADS];
    clear_rows(out, 0, round_up(heads.count, TILE_ROWS));
    for (int64_t r = 0; r < heads.count; r++) {
        readers[r] =
            (struct reader){query, heads.first + r, line_of(q, r), line_of(out, r), -INFINITY, 0};
        load_query(a, &readers[r]);
    }
    for (int64_t first = 0; first < length; first += CACHED_KEYS) {
        const tensor keys = tensor_rows(a->source.k, cached_row(&a->source.lookup, query, first),
                                        min_of(CACHED_KEYS, length - first));
        const struct matmul scoring = {{weights, DTYPE_F32, heads.count, keys.rows, CACHED_KEYS},
                                       tensor_of(q.data, DTYPE_F32, heads.count, width),
                                       keys,
                                       .alpha = 1};
        multiply_few_rows(&scoring, (struct part){.end = divide_up(keys.rows, WEIGHT_ROWS)});
        for (int64_t r = 0; r < heads.count; r++)
            weigh_keys(weights[r], keys.rows, &readers[r], a, (tensor){0}, 0);
        multiply_tiles(out, as_is((struct matrix){weights[0], CACHED_KEYS}),
                       (struct matrix){keys.data, keys.stride},
                       (struct sides){heads.count, width, keys.rows}, true);
    }
    for (int64_t r = 0; r < heads.count; r++) store_result(a, &readers[r]);
}

static void attend_absorbed_runs(const void *context, struct part part) {
    const struct absorbed_job *job = context;
    const struct cached_attention *a = job->op;
    for (int64_t item = part.first; item < part.end; item++)
        attend_absorbed_run(a, item / job->runs,
                            side_from(item % job->runs * job->run, job->run, a->heads),
                            job->scratch + part.thread * absorbed_floats(a->head_size));
}

static void attend_cached(struct backend *backend, const struct cached_attention *a) {
    if (!cached_is_absorbed(a) || a->q.type != DTYPE_F32 || a->head_size % LANES) {
        attend_by_key_heads(backend, a);
        return;
    }
    const int64_t run = a->q.rows < backend->request.threads ? TILE_ROWS : ABSORBED_HEADS;
    const struct absorbed_job job = {a,
                                     cpu_scratch(backend, absorbed_scratch(backend, a->head_size)),
                                     run, divide_up(a->heads, run)};
    cpu_split_guided(backend, a->q.rows * job.runs,
                     (int64_t)a->source.lookup.longest * a->head_size, attend_absorbed_runs, &job);
}
