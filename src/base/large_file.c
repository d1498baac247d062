#include "base/large_file.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/tensor.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>

enum { LARGEST_STRIPE_BYTES = 64 << 20, STRIPES_IN_FLIGHT = 4 };

/* Lustre's interface to user programs, whose header only a Lustre client has. */
enum { LUSTRE_MAGIC = 0x0BD00BD0, LUSTRE_LAYOUT_MAGIC = 0x0BD10BD0, LUSTRE_RAID0 = 1 };
enum { LUSTRE_DELAY_LAYOUT = O_NOCTTY | O_ASYNC, TARGETS_PER_WRITER = 4, MOST_TARGETS = 160 };
#define LUSTRE_SET_LAYOUT _IOW('f', 154, long)

struct lustre_layout {
    uint32_t magic, pattern;
    uint64_t object[2];
    uint32_t stripe_bytes;
    uint16_t targets, first_target;
};

static bool is_on_lustre(const char *path) {
    AUTO_FREE char *folder = path_parent(path);
    struct statfs info;
    return statfs(folder, &info) == 0 && info.f_type == LUSTRE_MAGIC;
}

/* Lustre's default is one storage target for a whole file. If it refuses, that default holds. */
static void spread_over_targets(int descriptor, int64_t bytes, int writers) {
    const int64_t targets = min_of((int64_t)writers * TARGETS_PER_WRITER, MOST_TARGETS);
    struct lustre_layout layout = {
        .magic = LUSTRE_LAYOUT_MAGIC,
        .pattern = LUSTRE_RAID0,
        .stripe_bytes = STRIPE_BYTES,
        .targets = (uint16_t)min_of(targets, divide_up(bytes, STRIPE_BYTES)),
        .first_target = UINT16_MAX, /* The server chooses. */
    };
    ioctl(descriptor, LUSTRE_SET_LAYOUT, &layout);
}

status large_file_check_limit(int64_t bytes, const char *label, int rank) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || (rlim_t)bytes <= limit.rlim_cur) return OK;
    return fail(STATUS_IO,
                "%s: cannot write it: %s. It takes %s, and the file-size limit of rank %d is %s. "
                "Raise that "
                "with `ulimit -f`.",
                label, strerror(EFBIG), human_bytes((double)bytes).text, rank,
                human_bytes((double)limit.rlim_cur).text);
}

static status reserve(int descriptor, int64_t bytes, const char *label) {
    int result;
    do result = fallocate(descriptor, 0, 0, bytes);
    while (result != 0 && errno == EINTR);
    /* Where space cannot be reserved, a lack of it shows in the writes. */
    if (result != 0 && !is_write_error(errno)) result = ftruncate(descriptor, bytes);
    if (result == 0) return OK;
    const int cause = errno;
    return fail(STATUS_IO, "%s: cannot reserve %s for it: %s", label,
                human_bytes((double)bytes).text, strerror(cause));
}

status large_file_create(int *descriptor, const char *path, int64_t bytes, int writers,
                         const char *label) {
    *descriptor = -1;
    TRY(large_file_check_limit(bytes, label, 0));
    const bool is_striped = bytes > STRIPE_BYTES && is_on_lustre(path);
    const int flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
    *descriptor = open(path, is_striped ? flags | LUSTRE_DELAY_LAYOUT : flags, 0666);
    if (*descriptor < 0) return fail_errno("%s: cannot write it", label);
    if (is_striped) spread_over_targets(*descriptor, bytes, writers);
    return reserve(*descriptor, bytes, label);
}

int64_t large_file_stripe_bytes(int descriptor) {
    struct stat info;
    const bool has_blocks = fstat(descriptor, &info) == 0 && info.st_blksize > 0 &&
                            info.st_blksize % 4096 == 0 && info.st_blksize <= LARGEST_STRIPE_BYTES;
    return round_up(STRIPE_BYTES, has_blocks ? info.st_blksize : 1);
}

/* A sandbox refuses a call that it does not know with EPERM. */
static bool is_unsupported(int number) {
    return number == ENOSYS || number == EOPNOTSUPP || number == EINVAL || number == ESPIPE ||
           number == EPERM;
}

status large_file_write_behind(int descriptor, int64_t offset, int64_t size, int64_t step,
                               const char *label) {
    int result = sync_file_range(descriptor, offset, size, SYNC_FILE_RANGE_WRITE);
    const int64_t earlier = offset - STRIPES_IN_FLIGHT * step;
    if (result == 0 && earlier >= 0) {
        result = sync_file_range(descriptor, earlier, size, SYNC_FILE_RANGE_WAIT_BEFORE);
        if (result == 0) posix_fadvise(descriptor, earlier, size, POSIX_FADV_DONTNEED);
    }
    if (result == 0 || is_unsupported(errno)) return OK;
    /* The kernel reports a failed write once, so fsync would not repeat it. */
    return fail_errno("%s: cannot write it", label);
}

bool is_write_error(int number) {
    return number == ENOSPC || number == EDQUOT || number == EFBIG || number == EIO ||
           number == EROFS || number == ESTALE;
}
