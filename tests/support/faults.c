/* faults.c: a library for LD_PRELOAD that makes the file system misbehave as $FAULT says.
 *
 *   no_locks      flock and fcntl's locks fail
 *   full          space cannot be reserved, and writes to a checkpoint fail for lack of it
 *   quota         syncing a checkpoint fails, as on NFS
 *   lost_write    one write to a checkpoint reports success and does nothing
 *   kill          the process dies of SIGKILL at a call that changes a file
 *   freeze        it stops there, as by SIGSTOP
 *   slow, busy    the first sync sleeps, or computes, for $FAULT_SECONDS
 *   signal        it gets SIGTERM at a read or a write, and aborts if it makes many more of them
 *
 * Only calls on paths that match $FAULT_PATH count, the first $FAULT_AFTER of them succeed, and
 * with $FAULT_RANK only that rank is affected. */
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
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) (__extension__(__typeof__(&name)) dlsym(RTLD_NEXT, #name))

static const char *setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value ? value : fallback;
}

static bool is_fault(const char *fault) {
    const char *rank = setting("OMPI_COMM_WORLD_RANK", setting("PMI_RANK", "0"));
    return strcmp(setting("FAULT", ""), fault) == 0 &&
           strcmp(setting("FAULT_RANK", rank), rank) == 0;
}

static bool strikes_path(const char *fault, const char *path) {
    static long calls;
    if (!is_fault(fault) || fnmatch(setting("FAULT_PATH", "*.h5.partial"), path, 0) != 0)
        return false;
    const long after = strtol(setting("FAULT_AFTER", "0"), NULL, 10);
    return is_fault("lost_write") ? calls++ == after : calls++ >= after;
}

static bool strikes(const char *fault, int descriptor) {
    if (!is_fault(fault)) return false;
    char link[64], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strikes_path(fault, path);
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
    return REAL(pread)(descriptor, bytes, size, offset);
}

ssize_t pread64(int descriptor, void *bytes, size_t size, off64_t offset) {
    return pread(descriptor, bytes, size, offset);
}

/* What a write of `size` bytes returns instead of being done, or 0. */
static ssize_t spoil_write(int descriptor, size_t size) {
    signal_if_due(descriptor);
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
    const ssize_t spoiled = spoil_write(descriptor, size);
    return spoiled ? spoiled : REAL(write)(descriptor, bytes, size);
}

ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t offset) {
    const ssize_t spoiled = spoil_write(descriptor, size);
    return spoiled ? spoiled : REAL(pwrite)(descriptor, bytes, size, offset);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t size, off64_t offset) {
    return pwrite(descriptor, bytes, size, offset);
}

ssize_t pwritev(int descriptor, const struct iovec *parts, int count, off_t offset) {
    const ssize_t spoiled = spoil_write(descriptor, total_size(parts, count));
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
    return REAL(fcntl)(descriptor, command, argument);
}
