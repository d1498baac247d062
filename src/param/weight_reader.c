#include "param/weight_reader.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/stop.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { STAGING_BYTES = 16 << 20, LEAST_THREADED = 1 << 16 };
static const double truncated_deviation = 0.87962566103423978; /* Of a unit normal within 2. */

struct fresh_weights {
    struct weight_reader base;
    uint64_t key;
    int threads;
};

static double truncated_normal(uint64_t key, uint64_t index) {
    double value = random_normal(key, index);
    for (uint64_t draw = 0; fabs(value) > 2; draw++)
        value = random_normal(random_bits(key, index), draw);
    return value / truncated_deviation;
}

static double unit_draw(enum draw draw, uint64_t key, uint64_t index) {
    switch (draw) {
    case DRAW_CONSTANT: return 1;
    case DRAW_TRUNCATED: return truncated_normal(key, index);
    case DRAW_UNIFORM: return 2 * random_uniform(key, index) - 1;
    default: return random_normal(key, index);
    }
}

static status read_fresh(struct weight_reader *base, tensor host, const struct param *param,
                         struct block block) {
    const struct fresh_weights *fresh = (struct fresh_weights *)base;
    const uint64_t key = random_bits(fresh->key, XXH64(param->name, strlen(param->name), 0));
#pragma omp parallel for num_threads(fresh->threads) if (tensor_count(host) >= LEAST_THREADED)
    for (int64_t row = 0; row < host.rows; row++) {
        for (int64_t col = 0; col < host.cols; col++) {
            const uint64_t index =
                (uint64_t)((block.rows.first + row) * param->cols + block.cols.first + col);
            const double value = param->spread * unit_draw(param->draw, key, index);
            tensor_set(host, row, col, (float)value); /* So that fp64 starts where fp32 does. */
        }
    }
    return OK;
}

static void close_fresh(struct weight_reader *base) { free(base); }

struct weight_reader *weights_fresh(uint64_t seed, int threads) {
    struct fresh_weights *fresh = memory_new(1, sizeof *fresh);
    fresh->base = (struct weight_reader){read_fresh, close_fresh};
    fresh->key = random_bits(seed, RANDOM_INIT);
    fresh->threads = threads;
    return &fresh->base;
}

void weights_close(struct weight_reader *weights) {
    if (weights) weights->close(weights);
}

static status load_param(struct weight_reader *weights, struct backend *backend,
                         const struct param *param, char *staging, size_t staging_bytes) {
    const tensor master = param->master;
    if (tensor_is_empty(master)) return OK;
    const int64_t rows_at_once = (int64_t)(staging_bytes / dtype_size(backend->wide)) / master.cols;
    for (int64_t first = 0; first < master.rows; first += rows_at_once) {
        const tensor part = tensor_rows(master, first, min_of(rows_at_once, master.rows - first));
        const struct block block = {{param->share.rows.first + first, part.rows},
                                    param->share.cols};
        const tensor wide = tensor_of(staging, backend->wide, part.rows, part.cols);
        const tensor narrow = tensor_of(staging + staging_bytes, part.type, part.rows, part.cols);
        TRY(stop_check());
        TRY(weights->read(weights, wide, param, block));
        if (part.type != wide.type) tensor_convert(narrow, wide);
        TRY(backend_write(backend, part, part.type != wide.type ? narrow.data : wide.data));
    }
    return OK;
}

status weights_load(struct weight_reader *weights, const struct params *params) {
    size_t staging_bytes = STAGING_BYTES;
    for (int i = 0; i < params->count; i++)
        staging_bytes =
            (size_t)max_of((int64_t)staging_bytes, params->items[i].cols * (int64_t)sizeof(double));
    char *staging = memory_new(2, staging_bytes);
    status loaded = OK;
    for (int i = 0; i < params->count && loaded.code == STATUS_OK; i++)
        loaded = load_param(weights, params->backend, &params->items[i], staging, staging_bytes);
    free(staging);
    return loaded;
}
