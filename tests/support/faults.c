/* faults.c: a library for LD_PRELOAD that makes the file system misbehave as $FAULT says.
 *
 *   no_locks      flock and fcntl's locks fail
 *   full          space cannot be reserved, and writes to a checkpoint fail for lack of it
 *   quota         syncing a checkpoint fails, as on NFS
 *   bad_write     one write to a checkpoint fails with errno $FAULT_ERROR
 *   bad_writeback the disk refuses what was written, which sync_file_range tells as $FAULT_ERROR
 *   lost_write    one write to a checkpoint reports success and does nothing
 *   latency       every write and every lock takes $FAULT_SECONDS more
 *   gate          writes wait until the file $FAULT_GATE exists
 *   lustre        every folder is on Lustre, and takes a file's layout
 *   kill          the process dies of SIGKILL at a call that changes a file
 *   freeze        it stops there, as by SIGSTOP
 *   slow, busy    the first sync sleeps, or computes, for $FAULT_SECONDS
 *   signal        it gets SIGTERM at a read or a write, and aborts if it makes many more of them
 *
 * Only calls on paths that match $FAULT_PATH count, the first $FAULT_AFTER of them succeed, and
 * with $FAULT_RANK only that rank is affected. With $FAULT_TRACE, every rank appends its calls on
 * those paths to that file, and what HDF5 says of each parallel transfer. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) (__extension__(__typeof__(&name)) dlsym(RTLD_NEXT, #name))

static const char *setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value ? value : fallback;
}

static const char *own_rank(void) {
    return setting("OMPI_COMM_WORLD_RANK", setting("PMI_RANK", "0"));
}

static bool is_fault(const char *fault) {
    return strcmp(setting("FAULT", ""), fault) == 0 &&
           strcmp(setting("FAULT_RANK", own_rank()), own_rank()) == 0;
}

static bool is_watched(const char *path) {
    return fnmatch(setting("FAULT_PATH", "*.h5.partial"), path, 0) == 0;
}

static bool strikes_path(const char *fault, const char *path) {
    static _Atomic long calls;
    if (!is_fault(fault) || !is_watched(path)) return false;
    const long after = strtol(setting("FAULT_AFTER", "0"), NULL, 10);
    return is_fault("lost_write") || is_fault("bad_write") ? calls++ == after : calls++ >= after;
}

static bool find_path(char path[PATH_MAX], int descriptor) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    const ssize_t length = readlink(link, path, PATH_MAX - 1);
    if (length > 0) path[length] = '\0';
    return length > 0;
}

static bool strikes(const char *fault, int descriptor) {
    char path[PATH_MAX];
    return is_fault(fault) && find_path(path, descriptor) && strikes_path(fault, path);
}

enum { ANY_FILE = INT_MIN };

/* A line has the rank, the call and two numbers. */
static void trace(const char *call, int descriptor, long first, long second) {
    const char *log = getenv("FAULT_TRACE");
    char path[PATH_MAX], line[128];
    if (!log || (descriptor != ANY_FILE && (!find_path(path, descriptor) || !is_watched(path))))
        return;
    const int length =
        snprintf(line, sizeof line, "%s %s %ld %ld\n", own_rank(), call, first, second);
    const int file = open(log, O_WRONLY | O_CREAT | O_APPEND, 0666);
    if (REAL(write)(file, line, (size_t)length) != length) abort();
    close(file);
}

static void add_latency(int descriptor) {
    if (strikes("latency", descriptor))
        usleep((useconds_t)(1e6 * strtod(setting("FAULT_SECONDS", "0"), NULL)));
}

static int fail_with(int cause) {
    errno = cause;
    return -1;
}

static void signal_if_due(int descriptor) {
    static int calls;
    if (!strikes("signal", descriptor)) return;
    if (calls == 0) kill(getpid(), SIGTERM);
    usleep(100000); /* Time for the signal to arrive. */
    if (++calls > 8) abort();
}

static void delay_if_due(int descriptor) {
    static bool has_struck;
    const bool sleeps = strikes("slow", descriptor);
    if (has_struck || !(sleeps || strikes("busy", descriptor))) return;
    has_struck = true;
    const long seconds = strtol(setting("FAULT_SECONDS", "0"), NULL, 10);
    for (const time_t end = time(NULL) + seconds; time(NULL) <= end;)
        if (sleeps) sleep((unsigned)seconds + 1);
}

ssize_t read(int descriptor, void *bytes, size_t size) {
    signal_if_due(descriptor);
    return REAL(read)(descriptor, bytes, size);
}

ssize_t pread(int descriptor, void *bytes, size_t size, off_t offset) {
    signal_if_due(descriptor);
    trace("read", descriptor, offset, (long)size);
    return REAL(pread)(descriptor, bytes, size, offset);
}

ssize_t pread64(int descriptor, void *bytes, size_t size, off64_t offset) {
    return pread(descriptor, bytes, size, offset);
}

/* What a write of `size` bytes returns instead of being done, or 0. */
static ssize_t spoil_write(int descriptor, size_t size, off_t offset) {
    trace("write", descriptor, offset, (long)size);
    signal_if_due(descriptor);
    add_latency(descriptor);
    while (strikes("gate", descriptor) && access(setting("FAULT_GATE", ""), F_OK) != 0)
        usleep(5000);
    if (strikes("bad_write", descriptor))
        return fail_with((int)strtol(setting("FAULT_ERROR", "0"), NULL, 10));
    if (strikes("kill", descriptor)) raise(SIGKILL);
    if (strikes("full", descriptor)) return fail_with(ENOSPC);
    return strikes("lost_write", descriptor) ? (ssize_t)size : 0;
}

static size_t total_size(const struct iovec *parts, int count) {
    size_t size = 0;
    for (int i = 0; i < count; i++) size += parts[i].iov_len;
    return size;
}

ssize_t write(int descriptor, const void *bytes, size_t size) {
    const ssize_t spoiled = spoil_write(descriptor, size, -1);
    return spoiled ? spoiled : REAL(write)(descriptor, bytes, size);
}

ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t offset) {
    const ssize_t spoiled = spoil_write(descriptor, size, offset);
    return spoiled ? spoiled : REAL(pwrite)(descriptor, bytes, size, offset);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t size, off64_t offset) {
    return pwrite(descriptor, bytes, size, offset);
}

ssize_t pwritev(int descriptor, const struct iovec *parts, int count, off_t offset) {
    const ssize_t spoiled = spoil_write(descriptor, total_size(parts, count), offset);
    return spoiled ? spoiled : REAL(pwritev)(descriptor, parts, count, offset);
}

int fallocate(int descriptor, int mode, off_t offset, off_t size) {
    if (is_fault("full")) return fail_with(EOPNOTSUPP);
    return REAL(fallocate)(descriptor, mode, offset, size);
}

int fsync(int descriptor) {
    delay_if_due(descriptor);
    if (strikes("freeze", descriptor)) raise(SIGSTOP);
    if (strikes("kill", descriptor)) raise(SIGKILL);
    return strikes("quota", descriptor) ? fail_with(EDQUOT) : REAL(fsync)(descriptor);
}

int sync_file_range(int descriptor, off64_t offset, off64_t size, unsigned flags) {
    if (strikes("bad_writeback", descriptor))
        return fail_with((int)strtol(setting("FAULT_ERROR", "0"), NULL, 10));
    return REAL(sync_file_range)(descriptor, offset, size, flags);
}

int rename(const char *from, const char *to) {
    if (strikes_path("kill", to)) raise(SIGKILL);
    return REAL(rename)(from, to);
}

int unlink(const char *path) {
    if (strikes_path("kill", path)) raise(SIGKILL);
    return REAL(unlink)(path);
}

int flock(int descriptor, int operation) {
    return is_fault("no_locks") ? fail_with(ENOLCK) : REAL(flock)(descriptor, operation);
}

int fcntl(int descriptor, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if ((command == F_SETLK || command == F_SETLKW) && is_fault("no_locks"))
        return fail_with(ENOLCK);
    if (command == F_SETLK || command == F_SETLKW) add_latency(descriptor);
    return REAL(fcntl)(descriptor, command, argument);
}

int statfs(const char *path, struct statfs *info) {
    const int result = REAL(statfs)(path, info);
    /* MPI-IO asks too, and would then need Lustre's own library. */
    Dl_info caller;
    if (is_fault("lustre") && dladdr(__builtin_return_address(0), &caller) &&
        strstr(strrchr(caller.dli_fname, '/'), "t5mpi"))
        info->f_type = 0x0BD00BD0;
    return result;
}

/* Lustre takes a layout only from an opening that has put its default off. */
int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    const unsigned *words = va_arg(rest, const unsigned *);
    va_end(rest);
    if (!is_fault("lustre") || request != 0x4008669a)
        return REAL(ioctl)(descriptor, request, words);
    if (words[0] != 0x0BD10BD0 || !(fcntl(descriptor, F_GETFL, NULL) & O_ASYNC))
        return fail_with(EINVAL);
    trace("layout", descriptor, words[6], words[7] & 0xffff);
    return 0;
}

int H5Dwrite(long dataset, long type, long in_memory, long in_file, long transfer,
             const void *bytes);
int H5Pget_mpio_actual_io_mode(long transfer, int *mode);

int H5Dwrite(long dataset, long type, long in_memory, long in_file, long transfer,
             const void *bytes) {
    const int result = REAL(H5Dwrite)(dataset, type, in_memory, in_file, transfer, bytes);
    int mode = 0;
    if (transfer && getenv("FAULT_TRACE") && REAL(H5Pget_mpio_actual_io_mode)(transfer, &mode) >= 0)
        trace("transfer", ANY_FILE, mode, 0);
    return result;
}
