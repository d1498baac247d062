#include "weights/average.h"

#include "arch/config.h"
#include "base/auto.h"
#include "base/memory.h"
#include "checkpoint/directory.h"
#include "model/parameters.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Matrices that began apart have a cosine near 0, give or take 1 / sqrt(values). */
enum { LEAST_COMPARED = 512, MOST_COMPARED = 1 << 16 };
static const double least_cosine = 0.25;

struct mean {
    struct weight_reader base;
    struct weight_reader **readers;
    size_t count;
};

static status read_mean(struct weight_reader *base, tensor host, const struct param *param,
                        struct block block) {
    const struct mean *mean = (struct mean *)base;
    const size_t count = (size_t)tensor_count(host);
    AUTO_FREE double *sums = memory_new(count, sizeof *sums);
    AUTO_FREE float *values = memory_new(count, sizeof *values);
    for (size_t m = 0; m < mean->count; m++) {
        struct weight_reader *reader = mean->readers[m];
        TRY(reader->read(reader, tensor_of(values, DTYPE_F32, host.rows, host.cols), param, block));
        for (size_t i = 0; i < count; i++) sums[i] += values[i];
    }
    for (size_t i = 0; i < count; i++) sums[i] /= (double)mean->count;
    tensor_convert(host, tensor_of(sums, DTYPE_F64, host.rows, host.cols));
    return OK;
}

static void close_mean(struct weight_reader *base) {
    struct mean *mean = (struct mean *)base;
    for (size_t m = 0; m < mean->count; m++) weights_close(mean->readers[m]);
    free((void *)mean->readers);
    free(mean);
}

/* Of the first rows of one matrix in two models. */
static status cosine_of(double *out, struct weight_reader *a, struct weight_reader *b,
                        const struct param *param) {
    const int64_t rows = min_of(param->rows, divide_up(MOST_COMPARED, param->cols));
    const int64_t count = rows * param->cols;
    const struct block block = {{0, rows}, {0, param->cols}};
    AUTO_FREE double *x = memory_new(2 * (size_t)count, sizeof *x);
    double *y = x + count, xy = 0, xx = 0, yy = 0;
    TRY(a->read(a, tensor_of(x, DTYPE_F64, rows, param->cols), param, block));
    TRY(b->read(b, tensor_of(y, DTYPE_F64, rows, param->cols), param, block));
    for (int64_t i = 0; i < count; i++) xy += x[i] * y[i], xx += x[i] * x[i], yy += y[i] * y[i];
    *out = xx == 0 && yy == 0 ? 1 : xy / sqrt(xx * yy);
    return OK;
}

/* The config.json, without what a run may set for itself, and what an export rewrites. */
static json_t *lasting_config(struct architecture a) {
    a.dropout = a.attention_dropout = a.initializer_factor = 0;
    a.router_jitter = a.router_aux_loss = a.router_z_loss = 0;
    a.has_attention_dropout = false;
    a.expert_capacity = a.end_id = a.pad_id = a.more_end_ids.count = 0;
    if (a.is_encoder) a.tied = a.scales_output = a.has_decoder_embedding = false;
    AUTO(buffer_free) struct buffer text = {0};
    config_write(&text, &a);
    return json_loadb(text.bytes, text.size, 0, NULL);
}

/* The first key of `a` whose value `b` does not have, or NULL. */
static const char *differing_key(json_t *a, const json_t *b) {
    const char *key;
    json_t *value;
    json_object_foreach(a, key, value) {
        if (!json_equal(value, json_object_get(b, key))) return key;
    }
    return NULL;
}

static status check_likeness(const struct model_source *first, const struct model_source *other) {
    AUTO_PARAMS struct params *a = params_whole(&first->architecture, NULL);
    AUTO_PARAMS struct params *b = params_whole(&other->architecture, NULL);
    bool is_alike = a->count == b->count;
    for (int i = 0; is_alike && i < a->count; i++)
        is_alike = strcmp(a->items[i].name, b->items[i].name) == 0 &&
                   a->items[i].rows == b->items[i].rows && a->items[i].cols == b->items[i].cols;
    json_auto_t *x = lasting_config(first->architecture), *y = lasting_config(other->architecture);
    const char *difference = is_alike ? differing_key(x, y) : "tensors";
    if (!difference) difference = differing_key(y, x);
    if (!difference &&
        tokenizer_fingerprint(first->tokenizer) != tokenizer_fingerprint(other->tokenizer))
        difference = "tokenizers";
    if (!difference) return OK;
    return fail(STATUS_BAD_INPUT, "%s and %s differ in their %s, so they have no average.",
                first->description, other->description, difference);
}

/* A folder does not say where its training began, so the weights themselves must show it. */
static status check_kinship(const struct model_source *first, struct weight_reader *first_weights,
                            const struct model_source *other) {
    TRY(check_likeness(first, other));
    const uint64_t run = first->train_state.run_id;
    if (run && run == other->train_state.run_id) return OK;
    AUTO_PARAMS struct params *a = params_whole(&first->architecture, NULL);
    for (const struct param *p = a->items; p < a->items + a->count; p++) {
        if (p->usage == USED_AS_SCALARS || p->rows * p->cols < LEAST_COMPARED) continue;
        double cosine;
        TRY(cosine_of(&cosine, first_weights, other->weights, p));
        if (!(cosine >= least_cosine))
            return fail(STATUS_BAD_INPUT,
                        "%s and %s did not start from the same weights, or have moved far apart: "
                        "their %s have a cosine of %.2f. Such an average is useless.\nAverage the "
                        "checkpoints of one run, or fine-tunes of one model.",
                        first->description, other->description, p->name, cosine);
    }
    return OK;
}

status average_open(struct model_source *out, const struct grid *grid,
                    const struct string_list *models) {
    TRY(model_source_open(out, grid, models->items[0]));
    struct mean *mean = memory_new(1, sizeof *mean);
    *mean = (struct mean){{.read = read_mean, .close = close_mean},
                          (struct weight_reader **)memory_new(models->count, sizeof(void *)),
                          1};
    mean->readers[0] = out->weights;
    out->weights = &mean->base;
    while (mean->count < models->count) {
        AUTO(model_source_close) struct model_source other = {0};
        TRY(model_source_open(&other, grid, models->items[mean->count]));
        TRY(grid_agree_patiently(
            grid, grid_is_leader(grid) ? check_kinship(out, mean->readers[0], &other) : OK));
        mean->readers[mean->count++] = other.weights;
        other.weights = NULL;
    }
    out->train_state = train_state_defaults();
    snprintf(out->description, sizeof out->description, "the mean of %zu models", mean->count);
    return OK;
}

status average_list_last(struct string_list *paths, const struct grid *grid, const char *run,
                         int64_t count) {
    struct checkpoint_dir_steps steps;
    const status listed = checkpoint_dir_list(grid, &steps, run);
    AUTO_FREE int64_t *items = steps.items;
    TRY(listed);
    if ((int64_t)steps.count < count)
        return fail(
            STATUS_BAD_INPUT,
            "%s has %zu checkpoints, and --last asks for %" PRId64 ".\nName a run's folder, "
            "and train it with checkpoint.keep = %" PRId64 " and a checkpoint.every in steps.",
            run, steps.count, count, count);
    for (int64_t i = 0; i < count; i++) {
        AUTO_FREE char *path = checkpoint_dir_path(run, items[i]);
        string_list_add(paths, path);
    }
    return OK;
}
