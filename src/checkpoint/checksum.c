#include "checkpoint/file.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/stop.h"
#include "grid/compare.h"
#include "watchdog/watchdog.h"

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

enum { READ_BYTES = 4 << 20, READS_AHEAD = 8, DIRECT_ALIGNMENT = 64 << 10 };

struct header {
    int64_t bytes;
    uint64_t checksum;
};

static inline __attribute__((always_inline)) uint64_t sum_words(const char *bytes, size_t count,
                                                                uint64_t odd) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t word;
        memcpy(&word, bytes + i * sizeof word, sizeof word);
        sum += random_mix(word * (odd + 2 * i));
    }
    return sum;
}

#ifdef __x86_64__
/* Only AVX-512 multiplies vectors of 64-bit numbers. */
__attribute__((target("avx512f,avx512dq"))) static uint64_t
sum_words_avx512(const char *bytes, size_t count, uint64_t odd) {
    return sum_words(bytes, count, odd);
}
#endif

uint64_t checksum_of(const void *bytes, size_t size, int64_t offset) {
    REQUIRE(offset % 4 == 0);
    const size_t words = size / 4;
    const uint64_t odd = (uint64_t)offset / 2 + 1;
    uint32_t rest = 0;
    memcpy(&rest, (const char *)bytes + 4 * words, size % 4);
    const uint64_t last = random_mix(rest * (odd + 2 * words));
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512dq")) return last + sum_words_avx512(bytes, words, odd);
#endif
    return last + sum_words(bytes, words, odd);
}

void checksum_format_header(char text[CHECKSUM_HEADER_BYTES], int64_t file_bytes,
                            uint64_t checksum) {
    memset(text, 0, CHECKSUM_HEADER_BYTES);
    snprintf(text, CHECKSUM_HEADER_BYTES, HEADER_FORMAT, file_bytes, checksum);
}

/* Accepts only the very bytes that a save writes. `text` has a NUL after them. */
static bool parse_header(struct header *out, const char *text) {
    char expected[CHECKSUM_HEADER_BYTES];
    if (sscanf(text, HEADER_FORMAT, &out->bytes, &out->checksum) != 2) return false;
    checksum_format_header(expected, out->bytes, out->checksum);
    return memcmp(text, expected, CHECKSUM_HEADER_BYTES) == 0;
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

/* Returns whether reads now bypass the page cache, which not every file system allows. */
static bool bypass_cache(int descriptor, bool bypasses) {
    return fcntl(descriptor, F_SETFL, bypasses ? O_DIRECT : 0) == 0 && bypasses;
}

/* Adds up the terms of this rank's contiguous part of the file. */
static status sum_share(uint64_t *sum, const struct grid *grid, int descriptor, int64_t file_bytes,
                        const char *label, bool is_read_back) {
    const struct range reads = range_share(divide_up(file_bytes, READ_BYTES),
                                           grid_size(grid, GRID_ALL), grid_rank(grid, GRID_ALL));
    AUTO_FREE char *room = memory_new(READ_BYTES + DIRECT_ALIGNMENT, 1);
    char *bytes = room + -(uintptr_t)room % DIRECT_ALIGNMENT;
    for (int64_t i = reads.first; i < reads.first + reads.count; i++) {
        TRY(stop_check());
        if (is_read_back) watchdog_note_save("the read-back of a checkpoint");
        const int64_t offset = i * READ_BYTES, size = min_of(READ_BYTES, file_bytes - offset);
        const bool is_direct = is_read_back && bypass_cache(descriptor, size == READ_BYTES);
        if (!is_direct && i + READS_AHEAD < reads.first + reads.count)
            posix_fadvise(descriptor, offset + READS_AHEAD * (int64_t)READ_BYTES, READ_BYTES,
                          POSIX_FADV_WILLNEED); /* The disk works during the sums. */
        TRY(file_read_at(descriptor, bytes, (size_t)size, offset, label));
        const int64_t skipped = i == 0 ? CHECKSUM_HEADER_BYTES : 0;
        *sum += checksum_of(bytes + skipped, (size_t)(size - skipped), offset + skipped);
    }
    return OK;
}

/* A copy on another node that is whole in itself must not be taken for a damaged one. */
static status verify_open_file(const struct grid *grid, int descriptor, const char *path,
                               const char *label, bool is_read_back) {
    struct header header = {0};
    TRY(grid_agree(grid, descriptor < 0 ? fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", label,
                                               strerror(errno))
                                        : read_header(&header, descriptor, label)));
    TRY(grid_compare(grid, header.checksum, "%s", path));
    uint64_t sum = 0;
    TRY(grid_agree(grid, sum_share(&sum, grid, descriptor, header.bytes, label, is_read_back)));
    grid_host_all_reduce(grid, GRID_ALL, &sum, 1, MPI_UINT64_T, MPI_SUM);
    if (sum == header.checksum) return OK;
    return fail(STATUS_DAMAGED, "%s: the file is damaged: its contents fail their checksum.",
                label);
}

status checksum_verify(const struct grid *grid, const char *path, const char *label,
                       bool is_read_back) {
    bool exists = grid_is_leader(grid) && path_exists(path);
    grid_broadcast(grid, &exists, sizeof exists);
    if (exists) path_await(path);
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    const status verified = verify_open_file(grid, descriptor, path, label, is_read_back);
    if (descriptor >= 0) close(descriptor);
    return verified;
}
