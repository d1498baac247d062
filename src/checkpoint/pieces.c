#include "checkpoint/pieces.h"

#include "base/auto.h"
#include "base/memory.h"
#include "checkpoint/file.h"

#include <string.h>

struct tensor_list {
    struct saved_tensor *items;
    size_t count;
};

static void free_tensors(struct tensor_list *tensors) { free(tensors->items); }

static struct tensor_list list_tensors(const struct params *params) {
    struct tensor_list list = {
        .items = memory_new((size_t)params->count * (1 + SLOT_COUNT), sizeof *list.items)};
    for (int i = 0; i < params->count; i++)
        if (params->items[i].is_saved)
            list.items[list.count++] = saved_parameter(&params->items[i]);
    for (int i = 0; i < params->count; i++)
        for (enum optimizer_slot slot = 0; slot < SLOT_COUNT; slot++)
            if (params->items[i].has_state[slot])
                list.items[list.count++] = saved_state(&params->items[i], slot);
    return list;
}

/* The ranks that hold replicas of a local shard each take some of its rows. */
static struct range own_rows(const struct saved_tensor *saved, struct grid_position at) {
    const int tp_copies = saved->is_split ? 1 : at.tp_size;
    const int dp_copies = saved->is_sharded ? 1 : at.dp_size;
    return range_share(saved->local.rows, (int64_t)tp_copies * dp_copies,
                       at.dp_rank % dp_copies * tp_copies + at.tp_rank % tp_copies);
}

static struct piece own_piece(const struct saved_tensor *saved, struct grid_position at,
                              int64_t tensor_offset) {
    const struct range rows = own_rows(saved, at);
    const tensor own = tensor_rows(saved->local, rows.first, rows.count);
    REQUIRE(tensor_is_dense(own));
    const int64_t size = (int64_t)dtype_size(own.type), bytes = (int64_t)tensor_bytes(own);
    const int64_t first =
        (saved->place.rows.first + rows.first) * saved->cols + saved->place.cols.first;
    const bool has_gaps = own.cols < saved->cols;
    return (struct piece){.offset = tensor_offset + first * size,
                          .bytes = bytes,
                          .row_bytes = has_gaps ? own.cols * size : bytes,
                          .stride = has_gaps ? saved->cols * size : bytes,
                          .memory = own.data,
                          .is_on_device = true};
}

int64_t checkpoint_snapshot_bytes(const struct params *params) {
    AUTO(free_tensors) struct tensor_list tensors = list_tensors(params);
    int64_t bytes = 0;
    for (size_t i = 0; i < tensors.count; i++)
        bytes += own_piece(&tensors.items[i], params->position, 0).bytes;
    return bytes;
}

/* For ranges and for pieces, which both start with their offset. */
static int by_offset(const void *a, const void *b) {
    const int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

/* All that lies between the tensors' `extents`, whose order changes, comes from the skeleton. */
static void add_metadata(struct pieces *pieces, const struct skeleton *skeleton,
                         struct range *extents, size_t count) {
    qsort(extents, count, sizeof *extents, by_offset);
    int64_t left = skeleton->file_bytes, offset = 0;
    for (size_t i = 0; i < count; i++) left -= extents[i].count;
    char *next = pieces->metadata = memory_new((size_t)left, 1);
    for (size_t i = 0; i <= count; i++) {
        const int64_t bytes = (i < count ? extents[i].first : skeleton->file_bytes) - offset;
        const int64_t known = min_of(bytes, (int64_t)skeleton->start_bytes - offset);
        if (known > 0) memcpy(next, skeleton->start + offset, (size_t)known);
        if (bytes > 0)
            pieces->items[pieces->count++] =
                (struct piece){offset, bytes, bytes, bytes, next, .is_on_device = false};
        next += bytes;
        if (i < count) offset = extents[i].first + extents[i].count;
    }
}

struct pieces pieces_list(const struct grid *grid, const struct checkpoint_header *header,
                          const struct params *params) {
    AUTO(free_tensors) struct tensor_list tensors = list_tensors(params);
    AUTO_FREE struct range *extents = memory_new(tensors.count, sizeof *extents);
    struct skeleton skeleton = {0};
    if (grid_is_leader(grid))
        skeleton = checkpoint_skeleton(header, tensors.items, extents, tensors.count);
    grid_broadcast(grid, extents, tensors.count * sizeof *extents);
    grid_broadcast(grid, &skeleton.file_bytes, sizeof skeleton.file_bytes);

    struct pieces pieces = {.most_count = 2 * tensors.count + 1,
                            .file_bytes = skeleton.file_bytes,
                            .backend = params->backend};
    pieces.items = memory_new(pieces.most_count, sizeof *pieces.items);
    for (size_t i = 0; i < tensors.count; i++) {
        const struct piece piece = own_piece(&tensors.items[i], params->position, extents[i].first);
        if (piece.bytes) pieces.items[pieces.count++] = piece;
    }
    if (grid_is_leader(grid)) add_metadata(&pieces, &skeleton, extents, tensors.count);
    free(skeleton.start);
    qsort(pieces.items, pieces.count, sizeof *pieces.items, by_offset);
    return pieces;
}

status pieces_snapshot(struct pieces *pieces, char *snapshot) {
    for (struct piece *piece = pieces->items; piece < pieces->items + pieces->count; piece++) {
        if (!piece->is_on_device) continue;
        pieces->backend->ops->download(pieces->backend, snapshot, piece->memory,
                                       (size_t)piece->bytes);
        piece->memory = snapshot;
        piece->is_on_device = false;
        snapshot += piece->bytes;
    }
    return backend_finish(pieces->backend);
}

void pieces_free(struct pieces *pieces) {
    free(pieces->items);
    free(pieces->metadata);
    *pieces = (struct pieces){0};
}
