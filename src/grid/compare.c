#include "grid/compare.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/memory.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

/* Small files can be made within one tick of a file system's clock, so times prove nothing. */
enum { ALWAYS_READ_BYTES = 64 << 20, LONGEST_QUOTE = 300 };

static status refuse(const struct grid *grid, const char *what, const char *detail) {
    return fail(STATUS_BAD_INPUT,
                "%s differs between rank 0 on %s and rank %d on %s%s.\nEvery node must see the "
                "same files. Copy them again, or keep them on a shared file system.",
                what, grid_leaders_host(grid), grid_rank(grid, GRID_ALL), host_name().text, detail);
}

status grid_compare(const struct grid *grid, uint64_t hash, const char *what, ...) {
    uint64_t leaders = hash;
    grid_broadcast(grid, &leaders, sizeof leaders);
    char name[512];
    va_list arguments;
    va_start(arguments, what);
    vsnprintf(name, sizeof name, what, arguments);
    va_end(arguments);
    return grid_agree(grid, hash == leaders ? OK : refuse(grid, name, ""));
}

static int quoted_length(const char *line) {
    return (int)min_of((int64_t)strcspn(line, "\n"), LONGEST_QUOTE);
}

status grid_compare_lines(const struct grid *grid, const char *lines, const char *what) {
    AUTO_FREE char *leaders = string_copy(lines);
    grid_broadcast_string(grid, &leaders);
    status compared = OK;
    if (strcmp(leaders, lines) != 0) {
        size_t start = 0;
        for (size_t at = 0; leaders[at] == lines[at]; at++)
            if (lines[at] == '\n') start = at + 1;
        AUTO_FREE char *detail =
            string_format(": `%.*s` against `%.*s`", quoted_length(leaders + start),
                          leaders + start, quoted_length(lines + start), lines + start);
        compared = refuse(grid, what, detail);
    }
    return grid_agree(grid, compared);
}

/* ---- Files ---- */

struct comparison {
    const struct grid *grid;
    const struct string_list *paths;
    /* For each file. */
    uint64_t *stamps, *hashes;
    bool *is_small;
};

/* Inode numbers are left out, since some file systems give each node its own. */
static status stamp_files(const struct comparison *c) {
    for (size_t i = 0; i < c->paths->count; i++) {
        struct stat info;
        if (stat(c->paths->items[i], &info) != 0)
            return fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", c->paths->items[i],
                        strerror(errno));
        const int64_t stamp[] = {info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec,
                                 info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
        c->stamps[i] = XXH3_64bits(stamp, sizeof stamp);
        c->is_small[i] = info.st_size < ALWAYS_READ_BYTES / (int64_t)c->paths->count;
    }
    return OK;
}

static uint64_t *first_ranks_copy(const struct grid *grid, enum grid_axis axis,
                                  const uint64_t *values, size_t count) {
    uint64_t *copy = memory_new(count, sizeof *copy);
    if (grid_rank(grid, axis) == 0) memcpy(copy, values, count * sizeof *copy);
    grid_host_all_reduce(grid, axis, copy, (int)count, MPI_UINT64_T, MPI_BOR);
    return copy;
}

/* Marks the files that this rank must read: those in doubt, unless its node's first rank has the
 * same one. A small file's stamp says too little even for that. */
static bool *choose_files(const struct comparison *c) {
    const size_t count = c->paths->count;
    AUTO_FREE uint64_t *leaders = first_ranks_copy(c->grid, GRID_ALL, c->stamps, count);
    AUTO_FREE uint64_t *nodes = first_ranks_copy(c->grid, GRID_NODE, c->stamps, count);
    bool *reads = memory_new(count, sizeof *reads);
    for (size_t i = 0; i < count; i++) reads[i] = c->is_small[i] || c->stamps[i] != leaders[i];
    grid_host_all_reduce(c->grid, GRID_ALL, reads, (int)count, MPI_C_BOOL, MPI_LOR);
    for (size_t i = 0; i < count; i++)
        reads[i] &=
            c->is_small[i] || grid_rank(c->grid, GRID_NODE) == 0 || c->stamps[i] != nodes[i];
    return reads;
}

static status hash_files(const struct comparison *c, const bool *reads) {
    for (size_t i = 0; i < c->paths->count; i++)
        if (reads[i]) TRY(file_hash(&c->hashes[i], c->paths->items[i]));
    return OK;
}

static status compare_hashes(const struct comparison *c, const bool *reads) {
    AUTO_FREE uint64_t *leaders = first_ranks_copy(c->grid, GRID_ALL, c->hashes, c->paths->count);
    status compared = OK;
    for (size_t i = 0; i < c->paths->count && compared.code == STATUS_OK; i++)
        if (reads[i] && c->hashes[i] != leaders[i])
            compared = refuse(c->grid, c->paths->items[i], "");
    return grid_agree(c->grid, compared);
}

static status compare_contents(const struct comparison *c) {
    TRY(grid_agree(c->grid, stamp_files(c)));
    AUTO_FREE bool *reads = choose_files(c);
    TRY(grid_agree_patiently(c->grid, hash_files(c, reads)));
    return compare_hashes(c, reads);
}

status grid_compare_files(const struct grid *grid, const struct string_list *paths,
                          const char *what) {
    if (grid_size(grid, GRID_ALL) == 1) return OK;
    AUTO(buffer_free) struct buffer names = {0};
    for (size_t i = 0; i < paths->count; i++)
        buffer_printf(&names, "%s\n", path_name(paths->items[i]));
    TRY(grid_compare_lines(grid, buffer_text(&names), what));
    if (paths->count == 0) return OK;
    const struct comparison comparison = {grid, paths, memory_new(paths->count, sizeof(uint64_t)),
                                          memory_new(paths->count, sizeof(uint64_t)),
                                          memory_new(paths->count, sizeof(bool))};
    const status compared = compare_contents(&comparison);
    free(comparison.is_small);
    free(comparison.hashes);
    free(comparison.stamps);
    return compared;
}
