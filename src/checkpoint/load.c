/* Reads a checkpoint's tensors. Each rank opens the file for itself and takes what it needs. */
#include "checkpoint/file.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/stop.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A slab is some whole rows of a tensor, which are one read. */
enum { SLAB_BYTES = 8 << 20 };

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

static bool read_slab(tensor host, hid_t dataset, const struct saved_tensor *saved,
                      int64_t first_row) {
    hsize_t first[2], count[2];
    saved_dimensions(first, saved, first_row, 0);
    const int rank = saved_dimensions(count, saved, host.rows, host.cols);
    const hid_t in_file = H5Dget_space(dataset), in_memory = H5Screate_simple(rank, count, NULL);
    const bool is_read =
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, first, NULL, count, NULL) >= 0 &&
        H5Dread(dataset, saved_type(host.type), in_memory, in_file, H5P_DEFAULT, host.data) >= 0;
    H5Sclose(in_memory);
    H5Sclose(in_file);
    return is_read;
}

static int64_t slab_rows(const struct saved_tensor *saved, enum dtype type) {
    return divide_up(SLAB_BYTES, saved->cols * (int64_t)dtype_size(type));
}

/* Some columns are cut from whole rows in memory, or each row would be a read of its own. */
static bool read_in_slabs(tensor host, hid_t dataset, const struct saved_tensor *saved,
                          struct block block) {
    const enum dtype type = host.type == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    if (host.cols == saved->cols && host.type == type)
        return read_slab(host, dataset, saved, block.rows.first);
    const int64_t most = min_of(host.rows, slab_rows(saved, type));
    AUTO_FREE void *room = memory_new((size_t)(most * saved->cols), dtype_size(type));
    for (int64_t row = 0; row < host.rows; row += most) {
        const tensor slab = tensor_of(room, type, min_of(most, host.rows - row), saved->cols);
        if (!read_slab(slab, dataset, saved, block.rows.first + row)) return false;
        tensor_convert(tensor_rows(host, row, slab.rows),
                       tensor_cols(slab, block.cols.first, block.cols.count));
    }
    return true;
}

static status read_block(tensor host, hid_t file, const struct saved_tensor *saved,
                         struct block block, const char *path) {
    const hid_t dataset = H5Dopen2(file, saved->name, H5P_DEFAULT);
    if (dataset < 0) return fail(STATUS_BAD_INPUT, "%s: it holds no %s.", path, saved->name);
    status result = OK;
    if (!has_shape(dataset, saved))
        result = fail(STATUS_BAD_INPUT, "%s: %s is not %" PRId64 " x %" PRId64 ", as in the model.",
                      path, saved->name, saved->rows, saved->cols);
    else if (!read_in_slabs(host, dataset, saved, block))
        result = fail(STATUS_IO, "%s: cannot read %s.", path, saved->name);
    H5Dclose(dataset);
    return result;
}

static status read_weights(struct weight_reader *base, tensor host, const struct param *param,
                           struct block block) {
    const struct checkpoint_weights *weights = (struct checkpoint_weights *)base;
    const struct saved_tensor saved = saved_parameter(param);
    if (tensor_is_empty(host)) return OK;
    return read_block(host, weights->file, &saved, block, weights->path);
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
    *weights = (struct checkpoint_weights){
        {.read = read_weights, .close = close_weights}, file, string_copy(path)};
    *out = &weights->base;
    return OK;
}

static status load_slots(hid_t file, const struct param *param, struct backend *backend,
                         struct buffer *staging, const char *path) {
    for (enum optimizer_slot slot = 0; slot < SLOT_COUNT; slot++) {
        const struct saved_tensor saved = saved_state(param, slot);
        if (tensor_is_empty(saved.local)) continue;
        const int64_t most = slab_rows(&saved, saved.local.type);
        for (int64_t row = 0; row < saved.local.rows; row += most) {
            const tensor local =
                tensor_rows(saved.local, row, min_of(most, saved.local.rows - row));
            const struct block block = {{saved.place.rows.first + row, local.rows},
                                        saved.place.cols};
            staging->bytes =
                memory_reserve(staging->bytes, &staging->capacity, tensor_bytes(local), 1);
            TRY(stop_check());
            TRY(read_block(tensor_of(staging->bytes, local.type, local.rows, local.cols), file,
                           &saved, block, path));
            TRY(backend_write(backend, local, staging->bytes));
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
