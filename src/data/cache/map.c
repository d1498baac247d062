#include "data/cache/map.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* Per rank. Past this, reading every block would delay the start. */
enum { MOST_CHECKED_BYTES = 256 << 20, MAPPED_BYTES = 8 << 20 };

static status map_file(struct mapping *mapping, const char *entry, const char *name) {
    AUTO_FREE char *path = path_join(entry, name);
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return path_exists(path) ? fail_errno("%s: cannot open it", path)
                                 : fail(STATUS_DAMAGED, "%s is missing", path);
    struct stat info;
    if (fstat(descriptor, &info) != 0) return fail_errno("%s: cannot read it", path);
    if (info.st_size == 0) return OK;
    void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (bytes == MAP_FAILED) return fail_errno("%s: cannot map it into memory", path);
    *mapping = (struct mapping){bytes, (size_t)info.st_size, .path = string_copy(path)};
    cache_guard(mapping);
    return OK;
}

static status read_index(struct cache_map *map, const char *entry) {
    const struct mapping index = map->index;
    struct cache_header header;
    const size_t skipped = sizeof header.checksum;
    if (index.size < sizeof header) return fail(STATUS_DAMAGED, "%s/index is cut short", entry);
    memcpy(&header, index.bytes, sizeof header);
    if (header.checksum != XXH3_64bits(index.bytes + skipped, index.size - skipped))
        return fail(STATUS_DAMAGED, "%s/index fails its checksum", entry);
    map->header = header;
    map->blocks = (const void *)(index.bytes + sizeof header);
    map->summary = (struct cache_summary){
        header.rows, header.tokens, header.target_tokens, header.fingerprint, {0}};
    const char *stats = (const char *)(map->blocks + header.blocks);
    if (stats_merge_text(&map->summary.stats, stats, (size_t)(index.bytes + index.size - stats)))
        return OK;
    return fail(STATUS_DAMAGED, "%s/index has no statistics", entry);
}

/* The pages stay in the page cache, but no longer count as the job's resident memory. */
static void unmap_pages(const struct cache_map *map) {
    for (const struct mapping *part = map->parts; part < map->parts + map->header.parts; part++)
        if (part->bytes) madvise((void *)part->bytes, part->size, MADV_DONTNEED);
}

static status check_blocks(const struct cache_map *map, const char *entry, struct range turn) {
    size_t checked = 0;
    for (int64_t i = turn.first; i < map->header.blocks; i += turn.count) {
        const struct cache_block *block = &map->blocks[i];
        const struct mapping part = map->parts[block->part];
        const size_t bytes = cache_block_bytes(block);
        if ((size_t)block->offset + bytes > part.size)
            return fail(STATUS_DAMAGED, "%s/part-%d is cut short", entry, (int)block->part);
        if (checked < MOST_CHECKED_BYTES &&
            XXH3_64bits(part.bytes + block->offset, bytes) != block->checksum)
            return fail(STATUS_DAMAGED, "%s/part-%d fails its checksum", entry, (int)block->part);
        if (checked < MOST_CHECKED_BYTES && checked % MAPPED_BYTES + bytes >= MAPPED_BYTES)
            unmap_pages(map);
        checked += bytes;
    }
    return OK;
}

status cache_map_open(struct cache_map *map, const char *entry, struct range turn) {
    *map = (struct cache_map){0};
    TRY(map_file(&map->index, entry, "index"));
    TRY(read_index(map, entry));
    map->parts = memory_new((size_t)map->header.parts, sizeof *map->parts);
    map->has_fetched_lengths = memory_new((size_t)map->header.blocks, sizeof(bool));
    for (int part = 0; part < map->header.parts; part++) {
        AUTO_FREE char *name = string_format("part-%d", part);
        TRY(map_file(&map->parts[part], entry, name));
    }
    return check_blocks(map, entry, turn);
}

static void unmap(struct mapping *mapping) {
    if (!mapping->bytes) return;
    cache_guard_release(mapping);
    munmap((void *)mapping->bytes, mapping->size);
    free(mapping->path);
}

void cache_map_close(struct cache_map *map) {
    for (int part = 0; map->parts && part < map->header.parts; part++) unmap(&map->parts[part]);
    unmap(&map->index);
    free(map->parts);
    free(map->has_fetched_lengths);
    stats_free(&map->summary.stats);
    *map = (struct cache_map){0};
}

/* The last block that starts at or before a row, or a token. */
static const struct cache_block *block_of(const struct cache_map *map, int64_t position,
                                          bool is_row) {
    cache_guard_check(&map->index);
    int64_t low = 0, high = map->header.blocks;
    while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        const struct cache_block *block = &map->blocks[middle];
        if ((is_row ? block->first_row : block->first_token) <= position)
            low = middle;
        else
            high = middle;
    }
    return &map->blocks[low];
}

static const uint32_t *ends_of(const struct cache_map *map, const struct cache_block *block) {
    cache_guard_check(&map->parts[block->part]);
    return (const void *)(map->parts[block->part].bytes + block->offset);
}

static const int32_t *ids_of(const struct cache_map *map, const struct cache_block *block) {
    return (const int32_t *)(ends_of(map, block) + 2 * block->rows);
}

struct example cache_row(const struct cache *cache, int64_t row) {
    const struct cache_map *map = &cache->map;
    REQUIRE(row >= 0 && row < map->header.rows);
    const struct cache_block *block = block_of(map, row, true);
    const uint32_t *ends = ends_of(map, block) + 2 * (row - block->first_row);
    const uint32_t start = row > block->first_row ? ends[-1] : 0;
    REQUIRE(start <= ends[0] && ends[0] <= ends[1] && ends[1] <= block->tokens);
    const int32_t *ids = ids_of(map, block);
    return (struct example){ids + start, ids + ends[0], (int32_t)(ends[0] - start),
                            .target_length = (int32_t)(ends[1] - ends[0])};
}

/* Takes from `tokens` those that lie in the same block as the first, as a row with no target. */
static struct example take_within_block(const struct cache_map *map, struct range *tokens) {
    REQUIRE(tokens->first >= 0 && tokens->first + tokens->count <= map->header.tokens);
    const struct cache_block *block = block_of(map, tokens->first, false);
    const int64_t skipped = tokens->first - block->first_token;
    const int64_t count = min_of(tokens->count, block->tokens - skipped);
    *tokens = (struct range){tokens->first + count, tokens->count - count};
    return (struct example){ids_of(map, block) + skipped, .source_length = (int32_t)count};
}

void cache_copy_tokens(const struct cache *cache, int32_t *ids, struct range tokens) {
    while (tokens.count > 0) {
        const struct example piece = take_within_block(&cache->map, &tokens);
        memcpy(ids, piece.source, (size_t)piece.source_length * sizeof *ids);
        ids += piece.source_length;
    }
}

/* ---- Reading ahead. A page fault would wait for the disk, and read many pages around it. ---- */

static void read_ahead(const void *start, size_t bytes) {
    const size_t within_page = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    posix_madvise((char *)start - within_page, within_page + bytes, POSIX_MADV_WILLNEED);
}

/* Every rank reads the lengths of the whole batch, so a call for each row would grow with the job.
 */
void cache_read_ahead_lengths(struct cache *cache, int64_t row) {
    const struct cache_map *map = &cache->map;
    const struct cache_block *block = block_of(map, row, true);
    if (map->has_fetched_lengths[block - map->blocks]) return;
    map->has_fetched_lengths[block - map->blocks] = true;
    read_ahead(ends_of(map, block), 2 * (size_t)block->rows * sizeof(uint32_t));
}

void cache_read_ahead_row(struct example row) {
    read_ahead(row.source, (size_t)(row.source_length + row.target_length) * sizeof(int32_t));
}

void cache_read_ahead_tokens(const struct cache *cache, struct range tokens) {
    while (tokens.count > 0) cache_read_ahead_row(take_within_block(&cache->map, &tokens));
}
