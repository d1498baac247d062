/* t5x.c: reads a T5X checkpoint's arrays as a model's weights. */
#include "weights/t5x/parts.h"

#include "base/auto.h"
#include "base/memory.h"
#include "io/tensors/orbax.h"
#include "model/parameters.h"

#include <stdlib.h>
#include <string.h>

static bool is_transposed(const struct view *view, const struct param *param) {
    return !param->is_vector && strcmp(view->name, T5X_EMBEDDING) != 0;
}

/* Leaves the view absent for a norm whose scales are all 1. */
static status locate(struct view *view, struct t5x *t5x, const struct param *param) {
    *view = t5x_param(t5x, param);
    if (!view->is_present && t5x->may_lack_last_norm && strstr(view->name, "/decoder_norm/"))
        return OK;
    TRY(t5x_require(t5x, view));
    const bool flips = is_transposed(view, param);
    return stored_check(&view->stored, flips ? param->cols : param->rows,
                        flips ? param->rows : param->cols, param->is_vector,
                        "the rest of the checkpoint");
}

static status read_transposed(tensor host, const struct view *view, struct block block) {
    struct stored_tensor flipped = view->stored;
    for (int axis = 0; axis < 2; axis++) {
        flipped.shape[axis] = view->stored.shape[1 - axis];
        flipped.strides[axis] = view->stored.strides[1 - axis];
    }
    const int64_t width = view->group_rows ? view->group_rows : flipped.shape[1];
    for (int64_t done = 0, count; done < host.cols; done += count) {
        const int64_t first = block.cols.first + done;
        count = min_of(width - first % width, host.cols - done);
        flipped.offset = view->stored.offset + first / width * view->gap;
        TRY(stored_read(tensor_cols(host, done, count), &flipped,
                        (struct block){block.rows, {first, count}}));
    }
    return OK;
}

static status read_block(struct weight_reader *base, tensor host, const struct param *param,
                         struct block block) {
    struct view view;
    TRY(locate(&view, (struct t5x *)base, param));
    if (is_transposed(&view, param)) return read_transposed(host, &view, block);
    if (view.is_present) return stored_read(host, &view.stored, block);
    for (int64_t i = 0; i < tensor_count(host); i++) tensor_set(host, 0, i, 1);
    return OK;
}

static void close_t5x(struct weight_reader *base) {
    struct t5x *t5x = (struct t5x *)base;
    flax_file_close(&t5x->file);
    free(t5x->is_used);
    free(t5x->path);
    free(t5x);
}

static status check_arrays(struct t5x *t5x, const struct architecture *architecture,
                           struct string_list *unexpected) {
    const struct tensor_file *arrays = t5x->file.arrays;
    memset(t5x->is_used, 0, arrays->count * sizeof *t5x->is_used);
    AUTO_PARAMS struct params *params = params_whole(architecture, NULL);
    struct view view;
    for (int i = 0; i < params->count; i++) TRY(locate(&view, t5x, &params->items[i]));
    for (size_t i = 0; i < arrays->count; i++)
        if (!t5x->is_used[i]) string_list_add(unexpected, arrays->tensors[i].name);
    return OK;
}

static status read_checkpoint(struct t5x *t5x, struct architecture *architecture,
                              struct string_list *unexpected, const char *path) {
    t5x->path = t5x_find(path);
    if (strstr(t5x->path, ".orbax-checkpoint-tmp"))
        return fail(STATUS_BAD_INPUT,
                    "%s: Orbax has not finished this checkpoint. Name an earlier one.", path);
    TRY((t5x_is_orbax(t5x->path) ? orbax_open : flax_file_open)(&t5x->file, t5x->path));
    t5x->is_used = memory_new(t5x->file.arrays->count, sizeof *t5x->is_used);
    TRY(t5x_describe(architecture, t5x));
    return check_arrays(t5x, architecture, unexpected);
}

status t5x_open(struct weight_reader **weights, struct architecture *architecture,
                struct string_list *unexpected, const char *path) {
    struct t5x *t5x = memory_new(1, sizeof *t5x);
    t5x->base = (struct weight_reader){.read = read_block, .close = close_t5x};
    const status result = read_checkpoint(t5x, architecture, unexpected, path);
    *weights = result.code == STATUS_OK ? &t5x->base : NULL;
    if (!*weights) close_t5x(&t5x->base);
    return result;
}
