/* Writes a checkpoint. The leader puts the file's outline on disk; then all ranks open it together
 * and write their hyperslabs. Those writes are independent, because a collective one that fails
 * reports success or hangs, and they change no metadata, so closing the file writes nothing. */
#include "store/checkpoint_file.h"

#include "base/files.h"
#include "base/memory.h"
#include "grid/watchdog.h"
#include "store/checkpoint_seal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Open MPI 4.1 overruns a buffer of 256 bytes with a file's name and a suffix. */
enum { LONGEST_MPI_PATH = 200 };

struct save {
    const struct grid *grid;
    struct backend *backend;
    const char *path;
    char *partial;  /* The file's name until it is whole. */
    int descriptor; /* Of that file, for what HDF5 does not do. */
    struct stored_tensor *tensors;
    size_t tensor_count;
    struct buffer staging;
    uint64_t checksum; /* Of what this rank wrote, taken from memory. */
};

static status cannot_write(const struct save *save) {
    if (errno == 0) errno = EIO;
    return fail_errno("%s: cannot write it", save->path);
}

/* The leader's list is complete, since no share of the first model rank is empty. */
static void list_tensors(struct save *save, const struct params *params) {
    save->tensors = memory_new((size_t)params->count * (1 + SLOT_COUNT), sizeof *save->tensors);
    for (int i = 0; i < params->count; i++)
        save->tensors[save->tensor_count++] = stored_parameter(&params->items[i]);
    for (int i = 0; i < params->count; i++)
        for (enum optimizer_slot slot = 0; slot < SLOT_COUNT; slot++)
            if (!tensor_is_empty(params->items[i].state[slot]))
                save->tensors[save->tensor_count++] = stored_state(&params->items[i], slot);
}

/* ---- The empty file ---- */

static status check_size_limit(const struct save *save, int64_t bytes) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || (rlim_t)bytes <= limit.rlim_cur) return OK;
    return fail(STATUS_IO,
                "%s: cannot write it: %s. It takes %s, and the file-size limit of rank %d is %s. "
                "Raise that with `ulimit -f`.",
                save->path, strerror(EFBIG), human_bytes((double)bytes).text,
                grid_rank(save->grid, GRID_ALL), human_bytes((double)limit.rlim_cur).text);
}

static status reserve(const struct save *save, int64_t bytes) {
    TRY(check_size_limit(save, bytes));
    int result;
    do result = fallocate(save->descriptor, 0, 0, bytes);
    while (result != 0 && errno == EINTR);
    /* Where space cannot be reserved, a lack of it shows in the writes. */
    if (result != 0 && (errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL))
        result = ftruncate(save->descriptor, bytes);
    if (result == 0) return OK;
    const int cause = errno;
    const struct short_text size = human_bytes((double)bytes);
    return fail(STATUS_IO, "%s: cannot reserve %s for it: %s", save->path, size.text,
                strerror(cause));
}

static status write_outline(struct save *save, const struct outline *outline) {
    unlink(save->partial); /* A dying rank of a killed job may still write to that file. */
    save->descriptor = open(save->partial, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (save->descriptor < 0) return cannot_write(save);
    TRY(reserve(save, outline->file_bytes));
    const char *bytes = outline->start + SEAL_BYTES;
    const size_t size = outline->start_bytes - SEAL_BYTES;
    save->checksum = seal_checksum(bytes, size, SEAL_BYTES);
    TRY(file_write_at(save->descriptor, bytes, size, SEAL_BYTES, save->path));
    /* Other nodes see only what has left this one. */
    const bool is_one_node = grid_size(save->grid, GRID_NODE) == grid_size(save->grid, GRID_ALL);
    return is_one_node || fsync(save->descriptor) == 0 ? OK : cannot_write(save);
}

static status create_file(struct save *save, const struct checkpoint_header *header) {
    const struct outline outline = checkpoint_outline(header, save->tensors, save->tensor_count);
    const status result = write_outline(save, &outline);
    free(outline.start);
    return result;
}

/* Meets alone what would leave the other ranks waiting in a collective open. */
static status join_file(struct save *save) {
    struct stat info;
    save->descriptor = open(save->partial, O_RDWR | O_CLOEXEC);
    if (save->descriptor < 0 || fstat(save->descriptor, &info) != 0)
        return fail_errno("%s: all nodes must share this folder, but rank %d cannot write there",
                          save->path, grid_rank(save->grid, GRID_ALL));
    return check_size_limit(save, info.st_size);
}

/* ---- The tensors ---- */

/* MPI-IO takes what precedes a colon for a kind of file system, and on some it needs locks.
 * Collective over all ranks. */
static bool suits_mpi_io(const struct save *save) {
    if (grid_size(save->grid, GRID_ALL) == 1) return false;
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_len = 1};
    int suits = !strchr(save->partial, ':') && strlen(save->partial) <= LONGEST_MPI_PATH &&
                fcntl(save->descriptor, F_SETLK, &lock) == 0;
    lock.l_type = F_UNLCK;
    fcntl(save->descriptor, F_SETLK, &lock);
    grid_reduce(save->grid, GRID_ALL, &suits, 1, MPI_INT, MPI_MIN);
    return suits;
}

/* Collective over all ranks. Without MPI-IO, each writes the same bytes through plain calls. */
static hid_t open_together(const struct save *save) {
    const hid_t access = checkpoint_access();
    H5Pset_sieve_buf_size(access, 0); /* A sieve would rewrite the columns of other ranks. */
    if (suits_mpi_io(save))
        H5Pset_fapl_mpio(access, grid_comm(save->grid, GRID_ALL), MPI_INFO_NULL);
    errno = 0;
    const hid_t file = H5Fopen(save->partial, H5F_ACC_RDWR, access);
    H5Pclose(access);
    return file;
}

static uint64_t slab_checksum(const struct slab *slab, int64_t whole_cols, int64_t tensor_offset) {
    const int64_t element = (int64_t)dtype_size(slab->host.type);
    uint64_t sum = 0;
    for (int64_t row = 0; row < slab->host.rows; row++) {
        const tensor values = tensor_rows(slab->host, row, 1);
        const int64_t first = (slab->block.rows.first + row) * whole_cols + slab->block.cols.first;
        sum += seal_checksum(values.data, tensor_bytes(values), tensor_offset + first * element);
    }
    return sum;
}

static status write_slab(struct save *save, hid_t file, const struct stored_tensor *stored,
                         int64_t index) {
    const struct slab slab = stored_slab(stored, index, &save->staging);
    TRY(backend_read(save->backend, slab.host.data, slab.held));
    errno = 0;
    const hid_t dataset = H5Dopen2(file, stored->name, H5P_DEFAULT);
    if (dataset < 0) return cannot_write(save);
    save->checksum += slab_checksum(&slab, stored->cols, (int64_t)H5Dget_offset(dataset));
    const bool is_written = stored_transfer(dataset, stored, slab.block, slab.host, true);
    const status result = is_written ? OK : cannot_write(save);
    return H5Dclose(dataset) >= 0 || !is_written ? result : cannot_write(save);
}

/* The ranks that hold copies of a share take its slabs in turn. */
static status write_own_slabs(struct save *save, hid_t file) {
    int64_t turns[GRID_AXIS_COUNT] = {0};
    for (size_t i = 0; i < save->tensor_count; i++) {
        const struct stored_tensor *stored = &save->tensors[i];
        const enum grid_axis copies = stored->is_split ? GRID_DATA : GRID_ALL;
        for (int64_t slab = 0; slab < stored_slab_count(stored); slab++)
            if (turns[copies]++ % grid_size(save->grid, copies) == grid_rank(save->grid, copies))
                TRY(write_slab(save, file, stored, slab));
    }
    return OK;
}

static status write_tensors(struct save *save) {
    watchdog_enter("the opening of a checkpoint");
    const hid_t file = open_together(save);
    watchdog_leave();
    if (file < 0) return cannot_write(save);
    status result = write_own_slabs(save, file);
    watchdog_enter("a checkpoint write");
    if (H5Fclose(file) < 0 && result.code == STATUS_OK) result = cannot_write(save);
    watchdog_leave();
    return result;
}

/* ---- The whole ---- */

/* One rank of each node sends on what the node has written, and drops it from the cache, so that it
 * is read back from the disk. */
static status seal_and_sync(const struct save *save) {
    if (grid_is_leader(save->grid)) TRY(seal_write(save->descriptor, save->checksum, save->path));
    if (grid_rank(save->grid, GRID_NODE) != 0) return OK;
    if (fsync(save->descriptor) != 0) return cannot_write(save);
    posix_fadvise(save->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    return OK;
}

static status write_checked(struct save *save, const struct checkpoint_header *header) {
    const struct grid *grid = save->grid;
    const bool leads = grid_is_leader(grid);
    TRY(grid_agree(grid, leads ? create_file(save, header) : OK));
    TRY(grid_agree(grid, leads ? OK : join_file(save)));
    TRY(grid_agree(grid, write_tensors(save)));
    grid_reduce(grid, GRID_ALL, &save->checksum, 1, MPI_UINT64_T, MPI_SUM);
    TRY(grid_agree(grid, seal_and_sync(save)));
    char *label = string_format("%s: it does not read back as it was written", save->path);
    const status verified = seal_verify(grid, save->partial, label);
    free(label);
    return verified.code == STATUS_OK ? OK : fail(STATUS_IO, "%s", verified.message);
}

status checkpoint_save(const struct grid *grid, const char *path,
                       const struct checkpoint_header *header, const struct params *params) {
    struct save save = {.grid = grid,
                        .backend = params->backend,
                        .path = path,
                        .partial = string_format("%s" CHECKPOINT_PARTIAL, path),
                        .descriptor = -1};
    list_tensors(&save, params);
    status result = write_checked(&save, header);
    if (save.descriptor >= 0) close(save.descriptor);
    if (grid_is_leader(grid)) {
        if (result.code == STATUS_OK) result = file_rename(save.partial, path);
        if (result.code != STATUS_OK) unlink(save.partial);
    }
    buffer_free(&save.staging);
    free(save.tensors);
    free(save.partial);
    return grid_agree(grid, result);
}
