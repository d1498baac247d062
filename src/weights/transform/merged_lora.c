#include "weights/transform/readers.h"

#include "base/auto.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct merged {
    struct weight_reader base;
    struct weight_reader *parts;
    struct tuning tuning;
};

static struct param adapter_of(const struct param *base, const char *module, int64_t rows,
                               int64_t cols) {
    struct param own = {
        .rows = rows, .cols = cols, .usage = USED_AS_ADAPTER, .is_in_adapter = true};
    snprintf(own.name, sizeof own.name, "%.*s.%s.weight",
             (int)(strlen(base->name) - strlen(".weight")), base->name, module);
    return own;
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

static status add_lora(const struct merged *merged, tensor sum, const struct param *param,
                       struct block block) {
    struct weight_reader *parts = merged->parts;
    const struct range rank = {0, merged->tuning.rank};
    const struct param a = adapter_of(param, "lora_A", rank.count, param->cols);
    const struct param b = adapter_of(param, "lora_B", param->rows, rank.count);
    const tensor down = new_matrix(rank.count, sum.cols), up = new_matrix(sum.rows, rank.count);
    status read = parts->read(parts, down, &a, (struct block){rank, block.cols});
    if (read.code == STATUS_OK) read = parts->read(parts, up, &b, (struct block){block.rows, rank});
    add_product(sum, merged->tuning.scale, up, down);
    free(down.data);
    free(up.data);
    return read;
}

/* `rows` are those of the block that belong to added tokens. */
static status add_added_rows(const struct merged *merged, tensor sum, const struct param *param,
                             struct block block, struct range rows) {
    const struct range added = merged->tuning.added_tokens;
    const struct param addend = adapter_of(param, "added_rows", added.count, param->cols);
    const tensor values = new_matrix(rows.count, sum.cols);
    const status read =
        merged->parts->read(merged->parts, values, &addend,
                            (struct block){{rows.first - added.first, rows.count}, block.cols});
    double *out = tensor_rows(sum, rows.first - block.rows.first, rows.count).data;
    for (int64_t i = 0; i < tensor_count(values); i++) out[i] += ((double *)values.data)[i];
    free(values.data);
    return read;
}

static struct range overlap(struct range a, struct range b) {
    const int64_t first = max_of(a.first, b.first);
    return (struct range){first, min_of(a.first + a.count, b.first + b.count) - first};
}

static status read_merged(struct weight_reader *base, tensor host, const struct param *asked,
                          struct block block) {
    const struct merged *merged = (struct merged *)base;
    struct weight_reader *parts = merged->parts;
    struct param param = *asked;
    param.is_in_adapter = string_list_has(&merged->tuning.whole, param.name);
    const struct range added = overlap(block.rows, merged->tuning.added_tokens);
    const bool has_added = param.part == PART_TABLE && added.count > 0;
    const bool has_lora =
        param.usage == USED_AS_LINEAR && tuning_adapts(&merged->tuning, param.name);
    if (!has_lora && !has_added) return parts->read(parts, host, &param, block);

    const tensor sum = new_matrix(host.rows, host.cols);
    AUTO_FREE void *values = sum.data;
    TRY(parts->read(parts, sum, &param, block));
    if (has_lora) TRY(add_lora(merged, sum, &param, block));
    if (has_added) TRY(add_added_rows(merged, sum, &param, block, added));
    tensor_convert(host, tensor_of(values, sum.type, sum.rows, sum.cols));
    return OK;
}

static void close_merged(struct weight_reader *base) {
    struct merged *merged = (struct merged *)base;
    weights_close(merged->parts);
    tuning_free(&merged->tuning);
    free(merged);
}

struct weight_reader *weights_merged_lora(struct weight_reader *parts, struct tuning tuning) {
    struct merged *merged = memory_new(1, sizeof *merged);
    *merged = (struct merged){{.read = read_merged, .close = close_merged}, parts, tuning};
    return &merged->base;
}
