#include "base/files.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/stop.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { MOST_LINKS = 40, HASHED_AT_ONCE = 1 << 20, POLL_MILLISECONDS = 100 };
enum { SECONDS_TO_BE_LISTED = 2, SECONDS_TO_BE_FOUND = 90 };

char *path_join(const char *folder, const char *name) {
    if (name[0] == '/' || folder[0] == '\0' || strcmp(folder, ".") == 0) return string_copy(name);
    return string_format("%s%s%s", folder, string_ends_with(folder, "/") ? "" : "/", name);
}

char *path_parent(const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    while (length > 0 && path[length - 1] != '/') length--;
    if (length == 0) return string_copy(".");
    return string_format("%.*s", (int)(length > 1 ? length - 1 : 1), path);
}

char *path_absolute(const char *path) {
    char *resolved = realpath(path, NULL);
    if (resolved) return resolved;
    AUTO_FREE char *here = getcwd(NULL, 0);
    return path_join(here ? here : ".", path);
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_exists(const char *path) { return access(path, F_OK) == 0; }

bool path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool folder_holds(const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    return path_exists(path);
}

bool file_starts_with(const char *path, const char *text) {
    const size_t size = strlen(text);
    AUTO_FREE char *start = memory_new(size + 1, 1);
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return pread(descriptor, start, size, 0) == (ssize_t)size && memcmp(start, text, size) == 0;
}

char *path_target(const char *path) {
    char *target = string_copy(path), link[PATH_MAX];
    ssize_t length;
    for (int i = 0; i < MOST_LINKS && (length = readlink(target, link, PATH_MAX - 1)) > 0; i++) {
        link[length] = '\0';
        AUTO_FREE char *folder = path_parent(target);
        free(target);
        target = path_join(folder, link);
    }
    return target;
}

/* Opening a folder also makes NFS forget what it knew of the names in it. */
static bool folder_lists(const char *folder, const char *name) {
    DIR *listing = opendir(folder);
    bool is_listed = false;
    for (const struct dirent *item; listing && !is_listed && (item = readdir(listing));)
        is_listed = strcmp(item->d_name, name) == 0;
    if (listing) closedir(listing);
    return is_listed;
}

bool path_await(const char *path) {
    if (path_exists(path)) return true;
    if (errno != ENOENT) return false;
    AUTO_FREE char *parent = path_parent(path);
    bool may_come = strcmp(parent, path) != 0 && path_await(parent);
    for (const double start = clock_awake_seconds(); may_come && !path_exists(path);) {
        struct stat link;
        if (lstat(path, &link) == 0) break; /* A dangling link. */
        const bool is_listed = folder_lists(parent, path_name(path));
        may_come = clock_awake_seconds() - start <
                   (is_listed ? SECONDS_TO_BE_FOUND : SECONDS_TO_BE_LISTED);
        poll(NULL, 0, POLL_MILLISECONDS);
    }
    return path_exists(path);
}

status file_read(struct buffer *contents, const char *path, size_t limit) {
    if (path_is_folder(path)) return fail(STATUS_BAD_INPUT, "%s: is a folder, not a file.", path);
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", path, strerror(errno));
    char block[1 << 16];
    for (size_t total = 0; total <= limit;) {
        /* A pipe may stay empty for any time, in which a stop must be heeded. */
        while (poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, POLL_MILLISECONDS) == 0)
            TRY(stop_check());
        const ssize_t got = read(descriptor, block, sizeof block);
        if (got < 0 && (errno == EINTR || errno == EAGAIN)) continue;
        if (got < 0) return fail_errno("%s: cannot read it", path);
        buffer_append(contents, block, (size_t)got);
        if (got == 0) return OK;
        total += (size_t)got;
    }
    return fail(STATUS_BAD_INPUT, "%s: larger than the limit of %s for this kind of file.", path,
                human_bytes((double)limit).text);
}

status file_read_at(int descriptor, void *bytes, size_t size, int64_t offset, const char *path) {
    for (size_t done = 0; done < size;) {
        const ssize_t got =
            pread(descriptor, (char *)bytes + done, size - done, offset + (int64_t)done);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return fail_errno("%s: cannot read it", path);
        if (got == 0) return fail(STATUS_DAMAGED, "%s: the file is cut short.", path);
        done += (size_t)got;
    }
    return OK;
}

status file_hash(uint64_t *hash, const char *path) {
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return fail_errno("%s: cannot open it", path);
    struct stat info;
    if (fstat(descriptor, &info) != 0) return fail_errno("%s: cannot read it", path);
    AUTO_FREE char *block = memory_new(HASHED_AT_ONCE, 1);
    *hash = 0;
    for (int64_t at = 0; at < info.st_size; at += HASHED_AT_ONCE) {
        const int64_t left = info.st_size - at;
        const size_t bytes = left < HASHED_AT_ONCE ? (size_t)left : HASHED_AT_ONCE;
        TRY(stop_check());
        TRY(file_read_at(descriptor, block, bytes, at, path));
        *hash = XXH3_64bits_withSeed(block, bytes, *hash);
    }
    return OK;
}

status file_write_at(int descriptor, const void *bytes, size_t size, int64_t offset,
                     const char *path) {
    for (size_t done = 0; done < size;) {
        const ssize_t put =
            pwrite(descriptor, (const char *)bytes + done, size - done, offset + (int64_t)done);
        if (put < 0 && errno == EINTR) continue;
        if (put < 0) return fail_errno("%s: cannot write it", path);
        done += (size_t)put;
    }
    return OK;
}

status file_rename(const char *from, const char *to) {
    if (rename(from, to) != 0) return fail_errno("cannot rename %s to %s", from, to);
    AUTO_FREE char *parent = path_parent(to);
    AUTO_CLOSE const int folder = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some network file systems cannot sync a folder, and need not. */
    if (folder >= 0) fsync(folder);
    return OK;
}

static status write_synced(const char *path, const void *bytes, size_t size, const char *shown) {
    AUTO_CLOSE const int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0) return fail_errno("%s: cannot write it", shown);
    TRY(file_write_at(descriptor, bytes, size, 0, shown));
    return fsync(descriptor) == 0 ? OK : fail_errno("%s: cannot write it", shown);
}

status file_replace(const char *path, const void *bytes, size_t size) {
    AUTO_FREE char *target = path_target(path), *partial = string_format("%s.partial", target);
    status result = write_synced(partial, bytes, size, path);
    if (result.code == STATUS_OK) result = file_rename(partial, target);
    if (result.code != STATUS_OK) unlink(partial);
    return result;
}

status folder_create(const char *path) {
    AUTO_FREE char *prefix = string_copy(path);
    int cause = 0;
    for (size_t i = 1, length = strlen(path); i <= length; i++) {
        if (path[i] != '/' && path[i] != '\0') continue;
        prefix[i] = '\0';
        const int refusal = mkdir(prefix, 0777) == 0 ? 0 : errno;
        /* Another node may have made it since this one last looked. */
        if (refusal == EEXIST) path_await(prefix);
        if (refusal && !cause && !path_is_folder(prefix)) cause = refusal;
        prefix[i] = path[i];
    }
    errno = cause;
    return cause ? fail_errno("%s: cannot make this folder", path) : OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

status folder_remove(const char *path) {
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT) return OK;
    return fail_errno("%s: cannot remove it", path);
}
