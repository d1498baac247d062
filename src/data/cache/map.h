/* map.h: a cache entry's files in memory. Private to the cache. */
#pragma once
#include "data/cache/format.h"
#include "data/cache/guard.h"

struct cache_map {
    struct mapping index, *parts;
    struct cache_header header;
    const struct cache_block *blocks;
    bool *has_fetched_lengths; /* By block. */
    struct cache_summary summary;
};

struct cache {
    struct cache_map map;
    uint64_t key;
    char *folder, *entry;
    char *partial; /* On the leader, the folder of a build that has not become the entry. */
    bool made_folder;
};

/* Fails with STATUS_DAMAGED unless the entry is whole. It checks the blocks from `turn.first` on,
 * every `turn.count`th, up to a bounded amount. Close the map whether or not this fails. */
status cache_map_open(struct cache_map *map, const char *entry, struct range turn);
void cache_map_close(struct cache_map *map);
