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
    random->base = (struct weight_reader){read_random, close_random};
    random->key = random_bits(seed, RANDOM_INIT);
    random->threads = threads;
    return &random->base;
}

void weights_close(struct weight_reader *weights) {
    if (weights) weights->close(weights);
}

static status load_param(struct weight_reader *weights, struct backend *backend,
                         const struct param *param, char *staging, size_t staging_bytes) {
    const tensor master = param->master;
    const int64_t rows = param->shard.rows.count;
    if (tensor_is_empty(master)) return OK;
    const int64_t rows_at_once =
        (int64_t)(staging_bytes / dtype_size(backend->accum)) / master.cols;
    for (int64_t first = 0; first < rows; first += rows_at_once) {
        const int64_t count = min_of(rows_at_once, rows - first);
        const struct block block = {{param->shard.rows.first + first, count}, param->shard.cols};
        const tensor accum = tensor_of(staging, backend->accum, count, master.cols);
        TRY(stop_check());
        TRY(weights->read(weights, accum, param, block));
        if (dtype_is_panels(master.type)) {
            OP(backend, pack_weights, master, param->first_packed_row + first, accum);
            continue;
        }
        const tensor part = tensor_rows(master, first, count);
        const tensor narrow = tensor_of(staging + staging_bytes, part.type, part.rows, part.cols);
        if (part.type != accum.type) tensor_convert(narrow, accum);
        TRY(backend_write(backend, part, part.type != accum.type ? narrow.data : accum.data));
    }
    return OK;
}

status weights_load(struct weight_reader *weights, const struct params *params) {
    size_t staging_bytes = STAGING_BYTES;
    for (int i = 0; i < params->count; i++)
        staging_bytes =
            (size_t)max_of((int64_t)staging_bytes, params->items[i].cols * (int64_t)sizeof(double));
    AUTO_FREE char *staging = memory_new(2, staging_bytes);
    for (int i = 0; i < params->count; i++)
        TRY(load_param(weights, params->backend, &params->items[i], staging, staging_bytes));
    return OK;
}
