/* map.h: a cache entry's files in memory. Private to the cache. */
#pragma once
#include "data/cache/format.h"
#include "data/cache/guard.h"

struct cache_map {
    struct mapping index, *parts;
    struct cache_header header;
    const struct cache_block *blocks;
    struct cache_summary summary;
};

/* Fails with STATUS_DAMAGED unless the entry is whole. It checks the blocks from `turn.first` on,
 * every `turn.count`th, up to a bounded amount. Close the map whether or not this fails. */
status cache_map_open(struct cache_map *map, const char *entry, struct range turn);
void cache_map_close(struct cache_map *map);
struct example cache_map_row(const struct cache_map *map, int64_t row);
void cache_map_copy_tokens(const struct cache_map *map, int32_t *ids, struct range tokens);
