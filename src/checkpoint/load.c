/* Reads a checkpoint's tensors. Each rank opens the file for itself and takes what it needs. */
#include "checkpoint/file.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/stop.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct checkpoint_weights {
    struct weight_reader base;
    hid_t file;
    char *path;
};

static bool has_shape(hid_t dataset, const struct saved_tensor *saved) {
    hsize_t wanted[2], found[H5S_MAX_RANK];
    const int rank = saved_dimensions(wanted, saved, saved->rows, saved->cols);
    const hid_t space = H5Dget_space(dataset);
    const bool agrees = H5Sget_simple_extent_dims(space, found, NULL) == rank &&
                        memcmp(found, wanted, (size_t)rank * sizeof *found) == 0;
    H5Sclose(space);
    return agrees;
}

/* `host` is fp32 or fp64. */
static status read_block(tensor host, hid_t file, const struct saved_tensor *saved,
                         struct block block, const char *path) {
    const hid_t dataset = H5Dopen2(file, saved->name, H5P_DEFAULT);
    if (dataset < 0) return fail(STATUS_BAD_INPUT, "%s: it holds no %s.", path, saved->name);
    status result = OK;
    if (!has_shape(dataset, saved))
        result = fail(STATUS_BAD_INPUT, "%s: %s is not %" PRId64 " x %" PRId64 ", as in the model.",
                      path, saved->name, saved->rows, saved->cols);
    else if (!saved_transfer(dataset, saved, block, host, false))
        result = fail(STATUS_IO, "%s: cannot read %s.", path, saved->name);
    H5Dclose(dataset);
    return result;
}

static status read_weights(struct weight_reader *base, tensor host, const struct param *param,
                           struct block block) {
    const struct checkpoint_weights *weights = (struct checkpoint_weights *)base;
    const struct saved_tensor saved = saved_parameter(param);
    if (tensor_is_empty(host)) return OK;
    if (host.type != DTYPE_BF16)
        return read_block(host, weights->file, &saved, block, weights->path);
    const tensor accum = tensor_of(memory_new((size_t)tensor_count(host), sizeof(float)), DTYPE_F32,
                                   host.rows, host.cols);
    const status result = read_block(accum, weights->file, &saved, block, weights->path);
    tensor_convert(host, accum);
    free(accum.data);
    return result;
}

static void close_weights(struct weight_reader *base) {
    struct checkpoint_weights *weights = (struct checkpoint_weights *)base;
    H5Fclose(weights->file);
    free(weights->path);
    free(weights);
}

status checkpoint_open_weights(struct weight_reader **out, const char *path) {
    hid_t file;
    TRY(checkpoint_open(&file, path));
    struct checkpoint_weights *weights = memory_new(1, sizeof *weights);
    *weights = (struct checkpoint_weights){{read_weights, close_weights}, file, string_copy(path)};
    *out = &weights->base;
    return OK;
}

static status load_slots(hid_t file, const struct param *param, struct backend *backend,
                         struct buffer *staging, const char *path) {
    for (enum optimizer_slot slot = 0; slot < SLOT_COUNT; slot++) {
        const struct saved_tensor saved = saved_state(param, slot);
        for (int64_t i = 0; i < saved_slab_count(&saved); i++) {
            const struct slab slab = saved_slab(&saved, i, staging);
            TRY(stop_check());
            TRY(read_block(slab.host, file, &saved, slab.block, path));
            TRY(backend_write(backend, slab.local, slab.host.data));
        }
    }
    return OK;
}

status checkpoint_load_state(const char *path, const struct params *params) {
    hid_t file;
    TRY(checkpoint_open(&file, path));
    AUTO(buffer_free) struct buffer staging = {0};
    status result = OK;
    for (int i = 0; i < params->count && result.code == STATUS_OK; i++)
        result = load_slots(file, &params->items[i], params->backend, &staging, path);
    H5Fclose(file);
    return result;
}
