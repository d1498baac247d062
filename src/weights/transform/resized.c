#include "weights/transform/readers.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_SAMPLES = 1024 };

struct resized {
    struct weight_reader base;
    struct weight_reader *old;
    struct growth growth;
};

/* Of one column, over evenly spaced rows. */
struct moments {
    double mean, mean_square;
};

static status measure(struct moments *moments, const struct resized *resized,
                      const struct param *param, struct range cols) {
    const int64_t rows = resized->growth.trained_rows, samples = min_of(rows, MOST_SAMPLES);
    AUTO_FREE double *values = memory_new((size_t)cols.count, sizeof *values);
    for (int64_t i = 0; i < samples; i++) {
        TRY(resized->old->read(resized->old, tensor_of(values, DTYPE_F64, 1, cols.count), param,
                               (struct block){{i * rows / samples, 1}, cols}));
        for (int64_t col = 0; col < cols.count; col++) {
            moments[col].mean += values[col] / (double)samples;
            moments[col].mean_square += values[col] * values[col] / (double)samples;
        }
    }
    return OK;
}

/* New embeddings scatter as the old do, so that the model can tell them apart from the start. A
 * separate head's new rows are the mean, so that they take almost no probability until trained. */
static status invent_rows(const struct resized *resized, tensor host, const struct param *param,
                          struct block block, bool scatters) {
    const uint64_t key = random_bits(resized->growth.seed, RANDOM_INIT);
    AUTO_FREE struct moments *moments = memory_new((size_t)host.cols, sizeof *moments);
    TRY(measure(moments, resized, param, block.cols));
    for (int64_t row = 0; row < host.rows; row++) {
        for (int64_t col = 0; col < host.cols; col++) {
            const struct moments m = moments[col];
            const double deviation = scatters ? sqrt(fmax(m.mean_square - m.mean * m.mean, 0)) : 0;
            const int64_t index = (block.rows.first + row) * param->cols + block.cols.first + col;
            const double value = m.mean + deviation * random_normal(key, (uint64_t)index);
            tensor_set(host, row, col, (float)value); /* So that fp64 starts where fp32 does. */
        }
    }
    return OK;
}

static status read_resized(struct weight_reader *base, tensor host, const struct param *param,
                           struct block block) {
    const struct resized *resized = (struct resized *)base;
    const bool is_embedding = param->layer->kind == LAYER_EMBEDDING;
    if (param->part != PART_TABLE) return resized->old->read(resized->old, host, param, block);

    struct param old = *param;
    old.rows = resized->growth.old_rows;
    const int64_t kept = min_of(max_of(old.rows - block.rows.first, 0), host.rows);
    if (kept > 0)
        TRY(resized->old->read(resized->old, tensor_rows(host, 0, kept), &old,
                               (struct block){{block.rows.first, kept}, block.cols}));
    if (kept == host.rows) return OK;
    const struct block rest = {{block.rows.first + kept, host.rows - kept}, block.cols};
    return invent_rows(resized, tensor_rows(host, kept, rest.rows.count), &old, rest, is_embedding);
}

static void close_resized(struct weight_reader *base) {
    weights_close(((struct resized *)base)->old);
    free(base);
}

struct weight_reader *weights_resized(struct weight_reader *old, struct growth growth) {
    struct resized *resized = memory_new(1, sizeof *resized);
    *resized = (struct resized){{.read = read_resized, .close = close_resized}, old, growth};
    return &resized->base;
}
