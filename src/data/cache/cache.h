/* cache.h: training rows, tokenized once and then memory-mapped.
 *
 * An entry is a folder named by the hash of the files' contents, the tokenizer and the settings. It
 * is built under another name and renamed when whole, so jobs may share a cache or die in it. */
#pragma once
#include "base/data_files.h"
#include "data/rows/dataset.h"
#include "grid/grid.h"

struct cache_request {
    const struct grid *grid;
    const char *folder;
    const struct data_files *files; /* data.train */
    const char *place;              /* Where data.train was set, to start a message. */
    int workers;
    struct row_format format;
    const struct encoding *encoding;
};

struct cache_summary {
    int64_t rows, tokens, target_tokens;
    uint64_t fingerprint; /* As dataset_fingerprint. */
    struct stats stats;
};

struct cache;

/* Maps the entry for data.train, first building it if there is none that is whole. Collective over
 * all ranks. Close the cache whether or not this fails. */
status cache_open(struct cache **out, const struct cache_request *request);
/* An entry that was quick to build vanishes at its close unless this is called, so that a job that
 * is refused leaves nothing behind. */
void cache_keep(struct cache *cache);
/* Accepts NULL. */
void cache_close(struct cache *cache);

const struct cache_summary *cache_summary(const struct cache *cache);
/* These may be called from several threads. The row points into the mapping. */
struct example cache_row(const struct cache *cache, int64_t row);
/* Copies from all rows' ids, laid end to end. */
void cache_copy_tokens(const struct cache *cache, int32_t *ids, struct range tokens);

/* These start to fetch from disk what the two above will read, and return at once. The first is for
 * what cache_row itself reads, and the second for the ids that it points to. */
void cache_read_ahead_lengths(struct cache *cache, int64_t row);
void cache_read_ahead_row(struct example row);
void cache_read_ahead_tokens(const struct cache *cache, struct range tokens);
