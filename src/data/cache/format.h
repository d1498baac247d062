/* format.h: the files of a cache entry. Private to the cache.
 *
 * Each rank that builds writes one part-N file of blocks. A block is two uint32 a row, where its
 * source and its target end among the block's ids, and then the int32 ids. The index file is a
 * header, the blocks in the order of their rows, and the statistics as text. */
#pragma once
#include "data/cache/cache.h"

/* Part of every key. Raise it when the files or the tokenizing change; old entries go unused. */
enum { CACHE_VERSION = 3 };

struct cache_header {
    uint64_t checksum; /* Of the rest of the index. */
    uint64_t fingerprint;
    int64_t blocks, parts, rows, tokens, target_tokens;
};

struct cache_block {
    int64_t first_row, first_token, rows, tokens;
    int64_t part, offset;
    uint64_t checksum;
};

static inline size_t cache_block_bytes(const struct cache_block *block) {
    return (size_t)(2 * block->rows + block->tokens) * sizeof(int32_t);
}

/* Adds the remedy to a failure to write in the cache. */
static inline status cache_advise(status written) {
    if (written.code == STATUS_OK) return OK;
    return fail(written.code,
                "%s\nSet data.cache to a folder with free space that every node can write to.",
                written.message);
}

/* Both are collective over all ranks. `listed` is from listing_make, and the same on every rank. */
status cache_key(uint64_t *key, const struct cache_request *request,
                 const struct data_files *listed);
/* Writes an entry's files into the empty folder `entry`. */
status cache_build(const char *entry, const struct cache_request *request,
                   const struct data_files *listed);
