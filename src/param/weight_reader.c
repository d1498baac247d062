#include "param/weight_reader.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/stop.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { STAGING_BYTES = 16 << 20, LEAST_THREADED = 1 << 16 };
enum { SHARE_STAGING_BYTES = 512 << 10 }; /* Values are then still in the cache when packed. */
enum { LEAST_VALUES_A_SHARE = 1 << 20, SHARES_A_THREAD = 4, MOST_SHARES = 64 };
static const double truncated_deviation = 0.87962566103423978; /* Of a unit normal within 2. */

struct random_weights {
    struct weight_reader base;
    uint64_t key;
    int threads;
};

static double truncated_normal(uint64_t key, uint64_t index) {
    double value = random_normal(key, index);
    for (uint64_t distribution = 0; fabs(value) > 2; distribution++)
        value = random_normal(random_bits(key, index), distribution);
    return value / truncated_deviation;
}

static double unit_draw(struct init init, uint64_t key, uint64_t index) {
    switch (init.distribution) {
    case INIT_CONSTANT: return 1;
    case INIT_TRUNCATED_NORMAL: return truncated_normal(key, index);
    case INIT_UNIFORM: return 2 * random_uniform(key, index) - 1;
    default: return random_normal(key, index);
    }
}

static status read_random(struct weight_reader *base, tensor host, const struct param *param,
                          struct block block) {
    const struct random_weights *random = (struct random_weights *)base;
    const uint64_t key = random_bits(random->key, XXH64(param->name, strlen(param->name), 0));
#pragma omp parallel for num_threads(random->threads) if (tensor_count(host) >= LEAST_THREADED)
    for (int64_t row = 0; row < host.rows; row++) {
        for (int64_t col = 0; col < host.cols; col++) {
            const uint64_t index =
                (uint64_t)((block.rows.first + row) * param->cols + block.cols.first + col);
            const double value = param->init.scale * unit_draw(param->init, key, index);
            tensor_set(host, row, col, (float)value); /* So that fp64 starts where fp32 does. */
        }
    }
    return OK;
}

static void close_random(struct weight_reader *base) { free(base); }

struct weight_reader *weights_random(uint64_t seed, int threads) {
    struct random_weights *random = memory_new(1, sizeof *random);
    random->base = (struct weight_reader){.read = read_random, .close = close_random};
    random->key = random_bits(seed, RANDOM_INIT);
    random->threads = threads;
    return &random->base;
}

void weights_close(struct weight_reader *weights) {
    if (weights) weights->close(weights);
}

/* `rows` are of the rank's shard. `staging` has room for them twice, in the accumulation type. */
static status load_rows(struct weight_reader *weights, struct backend *backend,
                        const struct param *param, struct range rows, char *staging) {
    const tensor master = param->master;
    const struct block block = {{param->shard.rows.first + rows.first, rows.count},
                                param->shard.cols};
    const tensor accum = tensor_of(staging, backend->accum, rows.count, master.cols);
    TRY(stop_check());
    if (dtype_is_panels(master.type)) {
        TRY(weights->read(weights, accum, param, block));
        OP(backend, pack_weights, master, param->first_packed_row + rows.first, accum);
        return OK;
    }
    const tensor part = tensor_rows(master, rows.first, rows.count);
    if (backend->request.kind == BACKEND_CPU && part.type == accum.type && tensor_is_dense(part))
        return weights->read(weights, part, param, block);
    TRY(weights->read(weights, accum, param, block));
    const tensor narrow = tensor_of(staging + tensor_bytes(accum), part.type, part.rows, part.cols);
    if (part.type != accum.type) tensor_convert(narrow, accum);
    return backend_write(backend, part, part.type != accum.type ? narrow.data : accum.data);
}

static int64_t values_to_load(const struct param *param) {
    return tensor_is_empty(param->master) ? 0 : param->shard.rows.count * param->master.cols;
}

/* Loads the blocks that begin within `share` of all parameters' values, laid end to end. */
static status load_share(struct weight_reader *weights, const struct params *params,
                         struct range share, int64_t staging_bytes) {
    const int64_t each = (int64_t)dtype_size(params->backend->accum);
    for (int i = 0; i < params->count; i++)
        staging_bytes = max_of(staging_bytes, params->items[i].cols * each);
    AUTO_FREE char *staging = memory_new(2, (size_t)staging_bytes);
    int64_t start = 0;
    for (const struct param *p = params->items; p < params->items + params->count; p++) {
        if (!values_to_load(p)) continue;
        const int64_t rows = p->shard.rows.count, at_once = staging_bytes / each / p->master.cols;
        for (int64_t first = 0; first < rows; first += at_once) {
            const int64_t place = start + first * p->master.cols - share.first;
            const struct range block = {first, min_of(at_once, rows - first)};
            if (place >= 0 && place < share.count)
                TRY(load_rows(weights, params->backend, p, block, staging));
        }
        start += values_to_load(p);
    }
    return OK;
}

/* Threads take long runs, so that each reads ahead in the file, and pages in memory of its own. */
status weights_load(struct weight_reader *weights, const struct params *params) {
    const struct backend_request *request = &params->backend->request;
    int64_t values = 0;
    for (int i = 0; i < params->count; i++) values += values_to_load(&params->items[i]);
    if (request->kind != BACKEND_CPU || !weights->is_thread_safe)
        return load_share(weights, params, (struct range){0, values}, STAGING_BYTES);

    const int shares = (int)min_of(min_of(SHARES_A_THREAD * (int64_t)request->threads, MOST_SHARES),
                                   1 + values / LEAST_VALUES_A_SHARE);
    status loaded[MOST_SHARES];
#pragma omp parallel for schedule(dynamic) num_threads(request->threads) if (shares > 1)
    for (int i = 0; i < shares; i++)
        loaded[i] =
            load_share(weights, params, range_share(values, shares, i), SHARE_STAGING_BYTES);
    for (int i = 0; i < shares; i++) TRY(loaded[i]);
    return OK;
}
