#include "checkpoint/file.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/writeback.h"
#include "watchdog/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Open MPI 4.1 puts a file's name and a suffix into a buffer of 256 bytes. */
enum { LONGEST_MPI_NAME = 200 };

/* Neither HDF5 nor MPI passes on a cause, but errno keeps it. */
static status cannot_write(const struct slab_writer *writer) {
    if (errno == 0) errno = EIO;
    return fail_errno("%s: cannot write it", writer->path);
}

static bool has_locks(int descriptor) {
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_len = 1};
    if (fcntl(descriptor, F_SETLK, &lock) != 0) return false;
    lock.l_type = F_UNLCK;
    return fcntl(descriptor, F_SETLK, &lock) == 0;
}

static bool open_sink(MPI_File *sink) {
    const int descriptor = memfd_create("t5mpi-sink", MFD_CLOEXEC);
    if (descriptor < 0) return false;
    AUTO_FREE char *name = string_format("/proc/self/fd/%d", descriptor);
    const int result = MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_RDWR, MPI_INFO_NULL, sink);
    close(descriptor);
    return result == MPI_SUCCESS;
}

/* MPI-IO takes what precedes a colon for a kind of file system, and on NFS it needs locks. */
static bool agree_on_mpi_io(struct slab_writer *writer, const struct grid *grid, const char *name) {
    int suits = grid_size(grid, GRID_ALL) > 1 && !strchr(name, ':') &&
                strlen(name) <= LONGEST_MPI_NAME && has_locks(writer->descriptor) &&
                open_sink(&writer->sink);
    grid_host_all_reduce(grid, GRID_ALL, &suits, 1, MPI_INT, MPI_MIN);
    return suits;
}

status slab_writer_open(struct slab_writer *writer, const struct grid *grid, const char *name) {
    writer->sink = MPI_FILE_NULL;
    writer->is_parallel = agree_on_mpi_io(writer, grid, name);
    if (!writer->is_parallel) return checkpoint_open(&writer->file, name);
    const hid_t access = checkpoint_access();
    watchdog_enter("the opening of a checkpoint");
    H5Pset_fapl_mpio(access, grid_comm(grid, GRID_ALL), MPI_INFO_NULL);
    errno = 0;
    writer->file = H5Fopen(name, H5F_ACC_RDWR, access);
    const status result = writer->file < 0 ? cannot_write(writer) : OK;
    H5Pclose(access);
    watchdog_leave();
    /* Every rank has opened the file by itself, so a refusal of all is MPI-IO's own. */
    writer->is_parallel = writer->file >= 0;
    grid_host_all_reduce(grid, GRID_ALL, &writer->is_parallel, 1, MPI_C_BOOL, MPI_LOR);
    return writer->is_parallel ? result : checkpoint_open(&writer->file, name);
}

/* Where a row of the slab starts in its dataset, in bytes. */
static int64_t row_offset(const struct saved_tensor *saved, const struct slab *slab, int64_t row) {
    const int64_t first = (slab->block.rows.first + row) * saved->cols + slab->block.cols.first;
    return first * (int64_t)dtype_size(slab->host.type);
}

/* Sums each run of the slab that is contiguous in the file. Without MPI-IO, writes it too. */
static status visit_runs(struct slab_writer *writer, const struct saved_tensor *saved,
                         const struct slab *slab, int64_t tensor_offset) {
    const int64_t run_rows = slab->host.cols == saved->cols ? slab->host.rows : 1;
    for (int64_t row = 0; row < slab->host.rows; row += run_rows) {
        const tensor run = tensor_rows(slab->host, row, run_rows);
        const int64_t offset = tensor_offset + row_offset(saved, slab, row);
        writer->checksum += checksum_of(run.data, tensor_bytes(run), offset);
        if (!writer->is_parallel)
            TRY(file_write_at(writer->descriptor, run.data, tensor_bytes(run), offset,
                              writer->path));
    }
    return OK;
}

/* The transfer is independent: a collective one that fails reports success, or hangs. */
status slab_writer_write(struct slab_writer *writer, const struct saved_tensor *saved,
                         const struct slab *slab) {
    errno = 0;
    const hid_t dataset = H5Dopen2(writer->file, saved->name, H5P_DEFAULT);
    if (dataset < 0) return cannot_write(writer);
    const int64_t tensor_offset = (int64_t)H5Dget_offset(dataset);
    status result = visit_runs(writer, saved, slab, tensor_offset);
    if (writer->is_parallel && !saved_transfer(dataset, saved, slab->block, slab->host, true))
        result = cannot_write(writer);
    H5Dclose(dataset);
    if (slab->host.cols == saved->cols) /* Else other ranks have yet to fill the same pages. */
        writeback_start(writer->descriptor, (int64_t)tensor_bytes(slab->host),
                        tensor_offset + row_offset(saved, slab, 0));
    return result;
}

/* As it closes a file, HDF5 writes the same superblock again; if that write fails, it hangs all
 * ranks. So the real file is closed from under it, and it is given the sink to close instead. */
static status close_parallel(struct slab_writer *writer) {
    void *handle = NULL;
    REQUIRE(H5Fget_vfd_handle(writer->file, H5P_DEFAULT, &handle) >= 0);
    MPI_File *real = handle;
    watchdog_enter("a checkpoint write");
    errno = 0;
    const status result = MPI_File_close(real) == MPI_SUCCESS ? OK : cannot_write(writer);
    *real = writer->sink;
    REQUIRE(H5Fclose(writer->file) >= 0);
    watchdog_leave();
    return result;
}

status slab_writer_close(struct slab_writer *writer) {
    if (writer->is_parallel && writer->file >= 0) return close_parallel(writer);
    if (writer->file >= 0) H5Fclose(writer->file);
    if (writer->sink != MPI_FILE_NULL) MPI_File_close(&writer->sink);
    return OK;
}
