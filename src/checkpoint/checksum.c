#include "checkpoint/file.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/stop.h"
#include "grid/compare.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "memory is summed as if it were the file");

#define HEADER_FORMAT "t5mpi checkpoint\nbytes %" PRId64 "\nchecksum %016" PRIx64 "\n"

enum { READ_BYTES = 1 << 20, READS_AHEAD = 32 };

struct header {
    int64_t bytes;
    uint64_t checksum;
};

uint64_t checksum_of(const void *bytes, size_t size, int64_t offset) {
    REQUIRE(offset % 4 == 0);
    const char *next = bytes;
    uint64_t sum = 0, odd = (uint64_t)offset / 2 + 1;
    uint32_t word;
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word, odd += 2) {
        memcpy(&word, next, sizeof word);
        sum += random_mix(word * odd);
    }
    word = 0;
    memcpy(&word, next, size);
    return sum + random_mix(word * odd);
}

static void format_header(char text[CHECKSUM_HEADER_BYTES], struct header header) {
    memset(text, 0, CHECKSUM_HEADER_BYTES);
    snprintf(text, CHECKSUM_HEADER_BYTES, HEADER_FORMAT, header.bytes, header.checksum);
}

/* Accepts only the very bytes that format_header writes. `text` has a NUL after them. */
static bool parse_header(struct header *out, const char *text) {
    char expected[CHECKSUM_HEADER_BYTES];
    if (sscanf(text, HEADER_FORMAT, &out->bytes, &out->checksum) != 2) return false;
    format_header(expected, *out);
    return memcmp(text, expected, CHECKSUM_HEADER_BYTES) == 0;
}

status checksum_write_header(int descriptor, uint64_t checksum, const char *path) {
    struct stat info;
    if (fstat(descriptor, &info) != 0) return fail_errno("%s: cannot write it", path);
    char text[CHECKSUM_HEADER_BYTES];
    format_header(text, (struct header){info.st_size, checksum});
    return file_write_at(descriptor, text, sizeof text, 0, path);
}

static status read_header(struct header *out, int descriptor, const char *label) {
    struct stat info;
    if (fstat(descriptor, &info) != 0) return fail_errno("%s: cannot read it", label);
    if (!S_ISREG(info.st_mode)) return fail(STATUS_BAD_INPUT, "%s: is not a file.", label);
    char text[CHECKSUM_HEADER_BYTES + 1] = {0};
    TRY(file_read_at(descriptor, text, CHECKSUM_HEADER_BYTES, 0, label));
    if (!parse_header(out, text))
        return fail(STATUS_DAMAGED, "%s: its start is damaged, or it is not a t5mpi checkpoint.",
                    label);
    if (out->bytes == info.st_size) return OK;
    return fail(STATUS_DAMAGED, "%s: the file is %s: it has %" PRId64 " bytes, not %" PRId64 ".",
                label, info.st_size < out->bytes ? "cut short" : "damaged", (int64_t)info.st_size,
                out->bytes);
}

/* Adds up the terms of this rank's contiguous part of the file. */
static status sum_share(uint64_t *sum, const struct grid *grid, int descriptor, int64_t file_bytes,
                        const char *label) {
    const struct range reads = range_share(divide_up(file_bytes, READ_BYTES),
                                           grid_size(grid, GRID_ALL), grid_rank(grid, GRID_ALL));
    AUTO_FREE char *bytes = memory_new(READ_BYTES, 1);
    for (int64_t i = reads.first; i < reads.first + reads.count; i++) {
        if (i + READS_AHEAD < reads.first + reads.count) /* The disk works during the sums. */
            posix_fadvise(descriptor, (i + READS_AHEAD) * READ_BYTES, READ_BYTES,
                          POSIX_FADV_WILLNEED);
        const int64_t offset = max_of(i * READ_BYTES, CHECKSUM_HEADER_BYTES);
        const size_t size = (size_t)(min_of((i + 1) * READ_BYTES, file_bytes) - offset);
        TRY(file_read_at(descriptor, bytes, size, offset, label));
        *sum += checksum_of(bytes, size, offset);
        TRY(stop_check());
    }
    return OK;
}

/* A copy on another node that is whole in itself must not be taken for a damaged one. */
static status verify_open_file(const struct grid *grid, int descriptor, const char *path,
                               const char *label) {
    struct header header = {0};
    TRY(grid_agree(grid, descriptor < 0 ? fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", label,
                                               strerror(errno))
                                        : read_header(&header, descriptor, label)));
    TRY(grid_compare(grid, header.checksum, "%s", path));
    uint64_t sum = 0;
    TRY(grid_agree(grid, sum_share(&sum, grid, descriptor, header.bytes, label)));
    grid_host_all_reduce(grid, GRID_ALL, &sum, 1, MPI_UINT64_T, MPI_SUM);
    if (sum == header.checksum) return OK;
    return fail(STATUS_DAMAGED, "%s: the file is damaged: its contents fail their checksum.",
                label);
}

status checksum_verify(const struct grid *grid, const char *path, const char *label) {
    bool exists = grid_is_leader(grid) && path_exists(path);
    grid_broadcast(grid, &exists, sizeof exists);
    if (exists) path_await(path);
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    const status verified = verify_open_file(grid, descriptor, path, label);
    if (descriptor >= 0) close(descriptor);
    return verified;
}
