#include "io/tensors/stored.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TILE_BYTES = 1 << 20,
    LARGEST_GAP_READ = 8 << 10, /* Copying this much costs about as much as another call. */
};

void stored_set_type(struct stored_tensor *stored, const char *name, const char *const *names,
                     size_t count) {
    snprintf(stored->type_name, sizeof stored->type_name, "%s", name);
    for (enum dtype type = 0; type < count; type++) {
        if (!names[type] || strcmp(name, names[type]) != 0) continue;
        stored->type = type;
        stored->is_readable = true;
    }
}

int64_t stored_count(const struct stored_tensor *stored) {
    int64_t product = 1; /* Of the sides that are not 0, so that strides cannot overflow either. */
    bool is_empty = false;
    for (int i = 0; i < stored->dimensions; i++) {
        const int64_t side = stored->shape[i];
        if (side < 0 || side > STORED_MOST / product) return -1;
        product *= max_of(side, 1);
        is_empty |= side == 0;
    }
    return is_empty ? 0 : product;
}

void stored_pack(struct stored_tensor *stored, bool is_column_major) {
    int64_t stride = 1;
    for (int i = 0; i < stored->dimensions; i++) {
        const int axis = is_column_major ? i : stored->dimensions - 1 - i;
        stored->strides[axis] = stride;
        stride *= stored->shape[axis];
    }
    stored->size = stride * (int64_t)dtype_size(stored->type);
}

bool stored_parse_shape(struct stored_tensor *stored, const json_t *shape) {
    if (!json_is_array(shape) || json_array_size(shape) > STORED_MOST_DIMENSIONS) return false;
    stored->dimensions = (int)json_array_size(shape);
    for (int i = 0; i < stored->dimensions; i++)
        stored->shape[i] = model_json_whole(json_array_get(shape, (size_t)i), STORED_MOST);
    if (stored_count(stored) < 0) return false;
    stored_pack(stored, false);
    return true;
}

static void describe_shape(struct buffer *text, const int64_t *shape, int dimensions) {
    buffer_printf(text, "[");
    for (int i = 0; i < dimensions; i++) buffer_printf(text, "%s%" PRId64, i ? ", " : "", shape[i]);
    buffer_printf(text, "]");
}

status stored_check(const struct stored_tensor *stored, int64_t rows, int64_t cols, bool is_vector,
                    const char *authority) {
    if (!stored->is_readable)
        return fail(STATUS_BAD_INPUT,
                    "%s: the tensor %s has type %s. Only fp16, bf16, fp32 and fp64 can be read, so "
                    "use a copy of the model that is not quantized.",
                    stored->storage->path, stored->name, stored->type_name);
    const int64_t matrix[] = {rows, cols}, *shape = matrix + is_vector;
    const int dimensions = is_vector ? 1 : 2;
    if (stored->dimensions == dimensions &&
        memcmp(stored->shape, shape, (size_t)dimensions * sizeof *shape) == 0)
        return OK;
    AUTO(buffer_free) struct buffer found = {0}, expected = {0};
    describe_shape(&found, stored->shape, stored->dimensions);
    describe_shape(&expected, shape, dimensions);
    return fail(STATUS_BAD_INPUT, "%s: the tensor %s has shape %s, but %s gives it %s.",
                stored->storage->path, stored->name, found.bytes, authority, expected.bytes);
}

/* A block as it lies in its storage: lines of close elements, which are its rows or its columns. */
struct lines {
    bool are_columns;
    int64_t count, length;
    int64_t offset, step, pitch; /* In bytes: the start, and to the next element and line. */
};

static struct lines lines_of(const struct stored_tensor *stored, struct block block) {
    const int last = stored->dimensions - 1;
    const int64_t each = (int64_t)dtype_size(stored->type);
    REQUIRE(block.rows.first + block.rows.count <= (last ? stored->shape[0] : 1));
    REQUIRE(block.cols.first + block.cols.count <= stored->shape[last]);
    const int64_t down = last ? stored->strides[0] * each : 0;
    const int64_t across = stored->strides[last] * each;
    const int64_t offset = stored->offset + block.rows.first * down + block.cols.first * across;
    if (last && down < across)
        return (struct lines){true, block.cols.count, block.rows.count, offset, down, across};
    return (struct lines){false, block.rows.count, block.cols.count, offset, across, down};
}

static void reverse_bytes(char *bytes, size_t size) {
    for (char *low = bytes, *high = bytes + size - 1; low < high; low++, high--) {
        const char kept = *low;
        *low = *high;
        *high = kept;
    }
}

/* Puts the elements of lines that were read into `bytes` in the order of `host`. */
static void rearrange(tensor host, const struct stored_tensor *stored, const char *bytes,
                      struct lines lines) {
    const size_t each = dtype_size(stored->type);
    const int64_t down = lines.are_columns ? lines.step : lines.pitch;
    const int64_t across = lines.are_columns ? lines.pitch : lines.step;
    char *ordered = memory_new((size_t)tensor_count(host), each), *to = ordered;
    for (int64_t row = 0; row < host.rows; row++)
        for (int64_t col = 0; col < host.cols; col++, to += each) {
            memcpy(to, bytes + row * down + col * across, each);
            if (stored->is_big_endian) reverse_bytes(to, each);
        }
    tensor_convert(host, tensor_of(ordered, stored->type, host.rows, host.cols));
    free(ordered);
}

static int64_t line_bytes(struct lines lines, enum dtype type) {
    return (lines.length - 1) * lines.step + (int64_t)dtype_size(type);
}

/* Narrow gaps between lines are read too, and wide ones are skipped. */
static int64_t pitch_in_memory(struct lines lines, enum dtype type) {
    const int64_t span = line_bytes(lines, type);
    return lines.pitch - span > LARGEST_GAP_READ ? span : lines.pitch;
}

static status read_tile(tensor host, const struct stored_tensor *stored, struct lines lines) {
    struct storage *storage = stored->storage;
    const int64_t each = (int64_t)dtype_size(stored->type), span = line_bytes(lines, stored->type);
    const int64_t pitch = pitch_in_memory(lines, stored->type);
    const size_t size = (size_t)((lines.count - 1) * pitch + span);
    const bool is_at_once = pitch == lines.pitch;
    AUTO_FREE char *bytes = memory_new(size, 1);
    for (int64_t i = 0; i < (is_at_once ? 1 : lines.count); i++)
        TRY(storage->read(storage, bytes + i * pitch, is_at_once ? size : (size_t)span,
                          lines.offset + i * lines.pitch));
    lines.pitch = pitch;
    if (lines.are_columns || lines.step != each || stored->is_big_endian)
        rearrange(host, stored, bytes, lines);
    else
        tensor_convert(host, (tensor){bytes, stored->type, host.rows, host.cols, pitch / each});
    return OK;
}

status stored_read(tensor host, const struct stored_tensor *stored, struct block block) {
    REQUIRE(stored->is_readable && (stored->dimensions == 1 || stored->dimensions == 2));
    REQUIRE(host.rows == block.rows.count && host.cols == block.cols.count);
    if (tensor_is_empty(host)) return OK;
    const int64_t each = (int64_t)dtype_size(stored->type);
    struct lines most = lines_of(stored, block);
    if (host.type == stored->type && tensor_is_dense(host) && !stored->is_big_endian &&
        !most.are_columns && most.step == each && most.pitch == host.cols * each)
        return stored->storage->read(stored->storage, host.data, tensor_bytes(host), most.offset);

    most.length = min_of(most.length, divide_up(TILE_BYTES, max_of(most.step, each)));
    most.count =
        divide_up(TILE_BYTES, max_of(pitch_in_memory(most, stored->type), most.length * each));
    const int64_t rows = most.are_columns ? most.length : most.count;
    const int64_t cols = most.are_columns ? most.count : most.length;
    for (int64_t row = 0; row < host.rows; row += rows)
        for (int64_t col = 0; col < host.cols; col += cols) {
            const tensor tile = tensor_cols(tensor_rows(host, row, min_of(rows, host.rows - row)),
                                            col, min_of(cols, host.cols - col));
            const struct block part = {{block.rows.first + row, tile.rows},
                                       {block.cols.first + col, tile.cols}};
            TRY(read_tile(tile, stored, lines_of(stored, part)));
        }
    return OK;
}
