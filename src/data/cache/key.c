/* key.c: the hash that names a cache entry. */
#include "data/cache/format.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/random.h"
#include "io/table/binary.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <xxhash.h>

enum {
    LEAST_REMEMBERED = 64 << 20, /* Bytes in all. Less data is hashed at every start. */
    SECONDS_TO_SETTLE = 2, /* A file's times may not show a change within one of their ticks. */
};

/* Where a file's hash is remembered, for as long as the file is untouched. */
static char *stamp_path(const char *folder, const struct stat *info) {
    const int64_t identity[] = {(int64_t)info->st_ino, info->st_size,        info->st_mtim.tv_sec,
                                info->st_mtim.tv_nsec, info->st_ctim.tv_sec, info->st_ctim.tv_nsec};
    return string_format("%s/hash-%016" PRIx64, folder,
                         (uint64_t)XXH3_64bits(identity, sizeof identity));
}

static bool recall(uint64_t *hash, const char *stamp) {
    AUTO(buffer_free) struct buffer contents = {0};
    const bool is_whole = file_read(&contents, stamp, sizeof *hash).code == STATUS_OK &&
                          contents.size == sizeof *hash;
    if (is_whole) memcpy(hash, contents.bytes, sizeof *hash);
    return is_whole;
}

static status hash_contents(uint64_t *hash, const char *path, const char *folder,
                            int64_t least_remembered) {
    struct stat info;
    if (stat(path, &info) != 0) return fail_errno("%s: cannot read it", path);
    const bool remembers =
        info.st_size >= least_remembered && time(NULL) - info.st_ctim.tv_sec >= SECONDS_TO_SETTLE;
    AUTO_FREE char *stamp = stamp_path(folder, &info);
    if (remembers && recall(hash, stamp)) return OK;
    TRY(file_hash(hash, path));
    /* Failing to remember only costs time. */
    if (remembers && folder_create(folder).code == STATUS_OK)
        file_replace(stamp, hash, sizeof *hash);
    return OK;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return text ? XXH3_64bits_withSeed(text, strlen(text) + 1, hash) : random_mix(hash);
}

/* The same bytes read differently under another extension, or as another column. */
static status hash_file(uint64_t *hash, const struct data_files *listed, size_t index,
                        const char *folder) {
    const char *path = listed->paths.items[index];
    TRY(hash_contents(hash, path, folder, LEAST_REMEMBERED / (int64_t)listed->paths.count));
    enum table_kind kind = TABLE_TEXT;
    if (listed->columns.count)
        *hash = hash_text(*hash, listed->columns.items[index]);
    else
        TRY(table_kind_of(&kind, path));
    *hash = random_bits(*hash, kind);
    return table_kind_is_binary(kind) ? binary_hash_labels(hash, path) : OK;
}

static uint64_t hash_settings(const struct cache_request *request) {
    const struct row_format *format = &request->format;
    const struct encoding *encoding = request->encoding;
    uint64_t hash = random_bits(tokenizer_fingerprint(encoding->tokenizer), CACHE_VERSION);
    hash = hash_text(hash_text(hash, format->records), format->source);
    hash = random_bits(hash_text(hash, format->encoding), format->held_below);
    for (size_t i = 0; i < format->columns->count; i++)
        hash = hash_text(hash, format->columns->items[i]);
    if (encoding->is_running_text) return hash; /* Every objective and length shares it. */
    hash = hash_text(hash_text(hash, format->target), format->source_prefix);
    hash = hash_text(hash, format->truncate);
    for (size_t i = 0; i < format->choices->count; i++)
        hash = hash_text(hash, format->choices->items[i]);
    if (format->negatives) {
        hash = hash_text(hash_text(hash, format->query_prompt), format->document_prompt);
        hash = random_bits(hash, format->lowers_case);
        for (size_t i = 0; i < format->negatives->count; i++)
            hash = hash_text(hash, format->negatives->items[i]);
    }
    return XXH3_64bits_withSeed(&encoding->limits, sizeof encoding->limits, hash);
}

status cache_key(uint64_t *key, const struct cache_request *request,
                 const struct data_files *listed) {
    const struct grid *grid = request->grid;
    status hashed = OK;
    *key = 0;
    for (size_t i = (size_t)grid_rank(grid, GRID_ALL);
         i < listed->paths.count && hashed.code == STATUS_OK;
         i += (size_t)grid_size(grid, GRID_ALL)) {
        uint64_t hash = 0;
        hashed = hash_file(&hash, listed, i, request->folder);
        *key ^= random_bits(hash, i);
    }
    TRY(grid_agree_patiently(grid, hashed));
    grid_host_all_reduce(grid, GRID_ALL, key, 1, MPI_UINT64_T, MPI_BXOR);
    *key = random_bits(*key, hash_settings(request));
    return OK;
}
