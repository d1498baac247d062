#include "weights/transform/readers.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct merged {
    struct weight_reader base;
    struct weight_reader *parts;
    struct tuning tuning;
};

static struct param adapter_half(const struct param *linear, char letter, int64_t rows,
                                 int64_t cols) {
    struct param half = {.rows = rows, .cols = cols, .usage = USED_AS_ADAPTER};
    snprintf(half.name, sizeof half.name, "%.*s.lora_%c.weight",
             (int)(strlen(linear->name) - strlen(".weight")), linear->name, letter);
    return half;
}

static tensor new_matrix(int64_t rows, int64_t cols) {
    return tensor_of(memory_new((size_t)(rows * cols), sizeof(double)), DTYPE_F64, rows, cols);
}

/* Each element's sum has one order, so the result does not depend on the blocks. */
static void add_product(tensor sum, double scale, tensor up, tensor down) {
    for (int64_t row = 0; row < sum.rows; row++) {
        double *restrict out = (double *)sum.data + row * sum.cols;
        for (int64_t k = 0; k < down.rows; k++) {
            const double factor = scale * ((const double *)up.data)[row * up.cols + k];
            const double *restrict in = (const double *)down.data + k * down.cols;
            for (int64_t col = 0; col < sum.cols; col++) out[col] += factor * in[col];
        }
    }
}

static status read_merged(struct weight_reader *base, tensor host, const struct param *param,
                          struct block block) {
    const struct merged *merged = (struct merged *)base;
    struct weight_reader *parts = merged->parts;
    if (param->usage != USED_AS_LINEAR || !tuning_adapts(&merged->tuning, param->name))
        return parts->read(parts, host, param, block);

    const struct range rank = {0, merged->tuning.rank};
    const struct param a = adapter_half(param, 'A', rank.count, param->cols);
    const struct param b = adapter_half(param, 'B', param->rows, rank.count);
    const tensor sum = new_matrix(host.rows, host.cols), down = new_matrix(rank.count, host.cols),
                 up = new_matrix(host.rows, rank.count);
    status read = parts->read(parts, sum, param, block);
    if (read.code == STATUS_OK)
        read = parts->read(parts, down, &a, (struct block){rank, block.cols});
    if (read.code == STATUS_OK) read = parts->read(parts, up, &b, (struct block){block.rows, rank});
    add_product(sum, merged->tuning.scale, up, down);
    tensor_convert(host, sum);
    free(sum.data);
    free(down.data);
    free(up.data);
    return read;
}

static void close_merged(struct weight_reader *base) {
    struct merged *merged = (struct merged *)base;
    weights_close(merged->parts);
    tuning_free(&merged->tuning);
    free(merged);
}

struct weight_reader *weights_merged_lora(struct weight_reader *parts, struct tuning tuning) {
    struct merged *merged = memory_new(1, sizeof *merged);
    *merged = (struct merged){{read_merged, close_merged}, parts, tuning};
    return &merged->base;
}
