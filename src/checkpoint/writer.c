#include "checkpoint/writer.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/large_file.h"
#include "base/memory.h"
#include "checkpoint/file.h"
#include "watchdog/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

/* Open MPI 4.1 puts a file's name and a suffix into a buffer of 256 bytes. */
enum { LONGEST_MPI_NAME = 200, NAP_MICROSECONDS = 200 };

struct writers writers_choose(const struct grid *grid, int per_node) {
    const int ranks = grid_size(grid, GRID_ALL), rank = grid_rank(grid, GRID_ALL);
    const bool writes = grid_rank(grid, GRID_NODE) < per_node;
    AUTO_FREE int *marks = memory_new((size_t)ranks, sizeof *marks);
    marks[rank] = writes;
    grid_host_all_reduce(grid, GRID_ALL, marks, ranks, MPI_INT, MPI_MAX);
    struct writers writers = {.grid = grid_create_background(grid),
                              .ranks = memory_new((size_t)ranks, sizeof *writers.ranks),
                              .own = NO_WRITER};
    for (int other = 0; other < ranks; other++) {
        if (other == rank && writes) writers.own = writers.count;
        if (marks[other]) writers.ranks[writers.count++] = other;
    }
    watchdog_enter("the choice of the ranks that write");
    MPI_Comm_split(grid_comm(grid, GRID_ALL), writes ? 0 : MPI_UNDEFINED, rank, &writers.comm);
    watchdog_leave();
    return writers;
}

void writers_free(struct writers *writers) {
    if (writers->comm != MPI_COMM_NULL) MPI_Comm_free(&writers->comm);
    grid_destroy(writers->grid);
    free(writers->ranks);
}

/* Also a barrier that sleeps: a writer that came early to HDF5's own would spin on a core. */
static bool holds_for_all(const struct writers *writers, bool mine) {
    if (writers->count == 1) return mine;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &mine, 1, MPI_C_BOOL, MPI_LAND, writers->comm, &request);
    grid_await(writers->grid, &request, 1, MPI_STATUSES_IGNORE, NAP_MICROSECONDS);
    return mine;
}

/* Neither HDF5 nor MPI passes on a cause, but errno keeps it. */
static status cannot_write(const struct stripe_writer *writer) {
    if (errno == 0) errno = EIO;
    return fail_errno("%s: cannot write it", writer->label);
}

static bool has_locks(int descriptor) {
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_len = 1};
    if (fcntl(descriptor, F_SETLK, &lock) != 0) return false;
    lock.l_type = F_UNLCK;
    return fcntl(descriptor, F_SETLK, &lock) == 0;
}

static bool open_sink(MPI_File *sink) {
    AUTO_CLOSE const int descriptor = memfd_create("t5mpi-sink", MFD_CLOEXEC);
    if (descriptor < 0) return false;
    AUTO_FREE char *name = string_format("/proc/self/fd/%d", descriptor);
    return MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_RDWR, MPI_INFO_NULL, sink) == MPI_SUCCESS;
}

/* MPI-IO takes what precedes a colon for a kind of file system, and on NFS it may need locks. */
static bool suits_mpi_io(struct stripe_writer *writer, const char *path) {
    return grid_size(writer->writers->grid, GRID_ALL) > 1 && !strchr(path, ':') &&
           strlen(path) <= LONGEST_MPI_NAME && has_locks(writer->descriptor) &&
           open_sink(&writer->sink);
}

static status open_parallel(struct stripe_writer *writer, const char *path) {
    MPI_Info hints;
    MPI_Info_create(&hints);
    /* The stripes are where they belong, so ROMIO need not exchange them again. */
    MPI_Info_set(hints, "romio_cb_write", "disable");
    const hid_t access = checkpoint_access();
    H5Pset_fapl_mpio(access, writer->writers->comm, hints);
    errno = 0;
    writer->file = H5Fopen(path, H5F_ACC_RDWR, access);
    if (writer->file >= 0) writer->dataset = H5Dopen2(writer->file, FLAT_DATASET, H5P_DEFAULT);
    const status result = writer->dataset < 0 ? cannot_write(writer) : OK;
    H5Pclose(access);
    MPI_Info_free(&hints);
    return result;
}

status stripe_writer_open(struct stripe_writer *writer, const char *path) {
    writer->sink = MPI_FILE_NULL;
    writer->file = writer->dataset = H5I_INVALID_HID;
    writer->is_parallel = holds_for_all(writer->writers, suits_mpi_io(writer, path));
    if (!writer->is_parallel) return OK;
    const status opened = open_parallel(writer, path);
    /* Every writer has opened the file by itself, so a refusal of all is MPI-IO's own. */
    writer->is_parallel = !holds_for_all(writer->writers, writer->file < 0);
    return writer->is_parallel ? opened : OK;
}

static status write_collectively(const struct stripe_writer *writer, struct stripe stripe) {
    const hsize_t first = (hsize_t)(stripe.offset - FILE_HEAD_BYTES), count = (hsize_t)stripe.size;
    const hid_t in_file = H5Dget_space(writer->dataset);
    const hid_t in_memory = H5Screate_simple(1, &count, NULL);
    if (count) {
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, &first, NULL, &count, NULL);
    } else {
        H5Sselect_none(in_file);
        H5Sselect_none(in_memory);
    }
    const hid_t transfer = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
    holds_for_all(writer->writers, true);
    errno = 0;
    const herr_t written = H5Dwrite(writer->dataset, H5T_NATIVE_UINT8, in_memory, in_file, transfer,
                                    count ? stripe.bytes : "");
    /* Open MPI can report success for a collective write that failed. */
    const status result = written < 0 || is_write_error(errno) ? cannot_write(writer) : OK;
    H5Pclose(transfer);
    H5Sclose(in_memory);
    H5Sclose(in_file);
    return result;
}

status stripe_writer_write(const struct stripe_writer *writer, struct stripe stripe) {
    if (writer->is_parallel) return write_collectively(writer, stripe);
    return file_write_at(writer->descriptor, stripe.bytes, (size_t)stripe.size, stripe.offset,
                         writer->label);
}

/* As it closes a file, HDF5 writes the same superblock again; if that write fails, it hangs all
 * ranks. So the real file is closed from under it, and it is given the sink to close instead. */
static status close_parallel(struct stripe_writer *writer) {
    if (writer->dataset >= 0) H5Dclose(writer->dataset);
    void *handle = NULL;
    REQUIRE(H5Fget_vfd_handle(writer->file, H5P_DEFAULT, &handle) >= 0);
    MPI_File *real = handle;
    errno = 0;
    const bool is_closed = MPI_File_close(real) == MPI_SUCCESS && !is_write_error(errno);
    const status result = is_closed ? OK : cannot_write(writer);
    *real = writer->sink;
    REQUIRE(H5Fclose(writer->file) >= 0);
    return result;
}

status stripe_writer_close(struct stripe_writer *writer) {
    if (writer->file >= 0) return close_parallel(writer);
    if (writer->sink != MPI_FILE_NULL) MPI_File_close(&writer->sink);
    return OK;
}
