/* Writes a checkpoint: the leader reserves the file and puts its skeleton there, all ranks fill in
 * their hyperslabs, and the file gets its name only once it has been synced and read back. */
#include "checkpoint/file.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

struct save {
    const struct grid *grid;
    struct backend *backend;
    char *partial; /* The file's name until it is whole. */
    struct slab_writer writer;
    struct saved_tensor *tensors;
    size_t tensor_count;
    struct buffer staging;
};

static status cannot_write(const struct save *save) {
    return fail_errno("%s: cannot write it", save->writer.path);
}

static void list_tensors(struct save *save, const struct params *params) {
    save->tensors = memory_new((size_t)params->count * (1 + SLOT_COUNT), sizeof *save->tensors);
    for (int i = 0; i < params->count; i++)
        if (params->items[i].is_saved)
            save->tensors[save->tensor_count++] = saved_parameter(&params->items[i]);
    for (int i = 0; i < params->count; i++)
        for (enum optimizer_slot slot = 0; slot < SLOT_COUNT; slot++)
            if (params->items[i].has_state[slot])
                save->tensors[save->tensor_count++] = saved_state(&params->items[i], slot);
}

/* ---- The empty file ---- */

static status check_size_limit(const struct save *save, int64_t bytes) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || (rlim_t)bytes <= limit.rlim_cur) return OK;
    return fail(STATUS_IO,
                "%s: cannot write it: %s. It takes %s, and the file-size limit of rank %d is %s. "
                "Raise that with `ulimit -f`.",
                save->writer.path, strerror(EFBIG), human_bytes((double)bytes).text,
                grid_rank(save->grid, GRID_ALL), human_bytes((double)limit.rlim_cur).text);
}

static status reserve(const struct save *save, int64_t bytes) {
    TRY(check_size_limit(save, bytes));
    int result;
    do result = fallocate(save->writer.descriptor, 0, 0, bytes);
    while (result != 0 && errno == EINTR);
    /* Where space cannot be reserved, a lack of it shows in the writes. */
    if (result != 0 && (errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL))
        result = ftruncate(save->writer.descriptor, bytes);
    if (result == 0) return OK;
    const int cause = errno;
    const struct short_text size = human_bytes((double)bytes);
    return fail(STATUS_IO, "%s: cannot reserve %s for it: %s", save->writer.path, size.text,
                strerror(cause));
}

static status write_skeleton(struct save *save, const struct skeleton *skeleton) {
    unlink(save->partial); /* A dying rank of a killed job may still write to that file. */
    save->writer.descriptor = open(save->partial, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (save->writer.descriptor < 0) return cannot_write(save);
    TRY(reserve(save, skeleton->file_bytes));
    const char *bytes = skeleton->start + CHECKSUM_HEADER_BYTES;
    const size_t size = skeleton->start_bytes - CHECKSUM_HEADER_BYTES;
    save->writer.checksum = checksum_of(bytes, size, CHECKSUM_HEADER_BYTES);
    TRY(file_write_at(save->writer.descriptor, bytes, size, CHECKSUM_HEADER_BYTES,
                      save->writer.path));
    /* Other nodes see only what has left this one. */
    const bool is_one_node = grid_size(save->grid, GRID_NODE) == grid_size(save->grid, GRID_ALL);
    return is_one_node || fsync(save->writer.descriptor) == 0 ? OK : cannot_write(save);
}

static status create_file(struct save *save, const struct checkpoint_header *header) {
    const struct skeleton skeleton = checkpoint_skeleton(header, save->tensors, save->tensor_count);
    const status result = write_skeleton(save, &skeleton);
    free(skeleton.start);
    return result;
}

/* Each rank opens the file by itself first: a failure in a collective open would hang the rest. */
static status join_file(struct save *save) {
    struct stat info;
    path_await(save->partial);
    save->writer.descriptor = open(save->partial, O_RDWR | O_CLOEXEC);
    if (save->writer.descriptor < 0 || fstat(save->writer.descriptor, &info) != 0)
        return fail_errno("%s: all nodes must share this folder, but rank %d cannot write there",
                          save->writer.path, grid_rank(save->grid, GRID_ALL));
    return check_size_limit(save, info.st_size);
}

/* ---- The tensors ---- */

/* The ranks that hold replicas of a shard take its slabs in turn. */
static status write_own_slabs(struct save *save) {
    int64_t turns[GRID_AXIS_COUNT] = {0};
    for (size_t i = 0; i < save->tensor_count; i++) {
        const struct saved_tensor *saved = &save->tensors[i];
        const enum grid_axis copies = saved->is_split ? GRID_DP : GRID_ALL;
        for (int64_t index = 0; index < saved_slab_count(saved); index++) {
            if (!saved->is_sharded &&
                turns[copies]++ % grid_size(save->grid, copies) != grid_rank(save->grid, copies))
                continue;
            const struct slab slab = saved_slab(saved, index, &save->staging);
            TRY(backend_read(save->backend, slab.host.data, slab.local));
            TRY(slab_writer_write(&save->writer, saved, &slab));
        }
    }
    return OK;
}

static status write_tensors(struct save *save) {
    status result = slab_writer_open(&save->writer, save->grid, save->partial);
    if (result.code == STATUS_OK) result = write_own_slabs(save);
    const status closed = slab_writer_close(&save->writer);
    return result.code == STATUS_OK ? closed : result;
}

/* ---- The whole ---- */

/* One rank of each node sends on what the node has written, and drops it from the cache, so that it
 * is read back from the disk. */
static status finish_and_sync(const struct save *save) {
    if (grid_is_leader(save->grid))
        TRY(checksum_write_header(save->writer.descriptor, save->writer.checksum,
                                  save->writer.path));
    if (grid_rank(save->grid, GRID_NODE) != 0) return OK;
    if (fsync(save->writer.descriptor) != 0) return cannot_write(save);
    posix_fadvise(save->writer.descriptor, 0, 0, POSIX_FADV_DONTNEED);
    return OK;
}

static status write_checked(struct save *save, const struct checkpoint_header *header) {
    const struct grid *grid = save->grid;
    const bool leads = grid_is_leader(grid);
    TRY(grid_agree(grid, leads ? create_file(save, header) : OK));
    TRY(grid_agree(grid, leads ? OK : join_file(save)));
    TRY(grid_agree(grid, write_tensors(save)));
    grid_host_all_reduce(grid, GRID_ALL, &save->writer.checksum, 1, MPI_UINT64_T, MPI_SUM);
    TRY(grid_agree(grid, finish_and_sync(save)));
    AUTO_FREE char *label =
        string_format("%s: it does not read back as it was written", save->writer.path);
    const status verified = checksum_verify(grid, save->partial, label);
    return verified.code == STATUS_OK ? OK : fail(STATUS_IO, "%s", verified.message);
}

status checkpoint_save(const struct grid *grid, const char *path,
                       const struct checkpoint_header *header, const struct params *params) {
    struct save save = {.grid = grid,
                        .backend = params->backend,
                        .partial = string_format("%s" CHECKPOINT_PARTIAL, path),
                        .writer = {.path = path, .descriptor = -1}};
    list_tensors(&save, params);
    status result = write_checked(&save, header);
    if (save.writer.descriptor >= 0) close(save.writer.descriptor);
    if (grid_is_leader(grid)) {
        if (result.code == STATUS_OK) result = file_rename(save.partial, path);
        if (result.code != STATUS_OK) unlink(save.partial);
    }
    buffer_free(&save.staging);
    free(save.tensors);
    free(save.partial);
    return grid_agree(grid, result);
}
