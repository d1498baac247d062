/* cache.c: finds, builds, publishes and clears up cache entries. */
#include "data/cache/cache.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/cache/map.h"
#include "grid/compare.h"
#include "io/table/listing.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SECONDS_WORTH_KEEPING = 10, SECONDS_UNTIL_ABANDONED = 7 * 24 * 3600 };

static struct range turn_of(const struct grid *grid) {
    return (struct range){grid_rank(grid, GRID_ALL), grid_size(grid, GRID_ALL)};
}

static char *partial_prefix(void) { return string_format("partial.%s.", host_name().text); }

/* A build lies in partial.HOST.PROCESS.UNIQUE. Another host's is judged by its age alone. */
static bool is_abandoned(const char *path, const char *own_prefix) {
    const char *name = path_name(path);
    struct stat info;
    if (!string_starts_with(name, "partial.") || stat(path, &info) != 0) return false;
    const pid_t process = string_starts_with(name, own_prefix)
                              ? (pid_t)strtol(name + strlen(own_prefix), NULL, 10)
                              : 0;
    if (process > 0 && kill(process, 0) != 0 && errno == ESRCH) return true;
    return clock_unix_seconds() - (double)info.st_mtime > SECONDS_UNTIL_ABANDONED;
}

static void remove_abandoned(const char *folder, const char *own_prefix) {
    DIR *listing = opendir(folder);
    for (const struct dirent *item; listing && (item = readdir(listing));) {
        AUTO_FREE char *path = path_join(folder, item->d_name);
        if (is_abandoned(path, own_prefix)) folder_remove(path);
    }
    if (listing) closedir(listing);
}

static status start_partial(struct cache *cache) {
    static int builds;
    cache->made_folder = !path_exists(cache->folder);
    AUTO_FREE char *prefix = partial_prefix();
    remove_abandoned(cache->folder, prefix);
    cache->partial = string_format("%s/%s%d.%.0f-%d", cache->folder, prefix, (int)getpid(),
                                   clock_unix_seconds() * 1e6, builds++);
    return cache_advise(folder_create(cache->partial));
}

/* Otherwise the entry would hold other text than its name says, for good. */
static status check_unchanged(const struct cache *cache, const struct cache_request *request,
                              const struct data_files *listed) {
    uint64_t key;
    TRY(cache_key(&key, request, listed));
    if (key == cache->key) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: a file of data.train changed while it was tokenized. Start again once "
                "it is complete.",
                request->place);
}

static status build(struct cache *cache, const struct cache_request *request,
                    const struct data_files *listed) {
    const struct grid *grid = request->grid;
    const double started = clock_seconds();
    TRY(grid_agree_patiently(grid, grid_is_leader(grid) ? start_partial(cache) : OK));
    AUTO_FREE char *partial = string_copy(cache->partial);
    grid_broadcast_string(grid, &partial);
    const status built = cache_build(partial, request, listed);
    if (built.code == STATUS_STOPPED)
        log_info("Tokenizing will start over. `t5mpi prepare` does it ahead of the job.");
    TRY(built);
    TRY(grid_agree_patiently(grid, cache_map_open(&cache->map, partial, turn_of(grid))));
    TRY(check_unchanged(cache, request, listed));
    const double seconds = clock_seconds() - started;
    log_info("Tokenized %s%s in %s.", listed->paths.items[0],
             listed->paths.count > 1 ? " and the other files" : "", human_seconds(seconds).text);
    if (seconds >= SECONDS_WORTH_KEEPING) cache_keep(cache);
    return OK;
}

/* A node that cannot see an entry must not take it for damaged, which would remove it. */
static status map_entry(struct cache *cache, const struct grid *grid) {
    if (path_await(cache->entry)) return cache_map_open(&cache->map, cache->entry, turn_of(grid));
    return cache_advise(
        fail(STATUS_IO, "%s: rank %d cannot see it.", cache->entry, grid_rank(grid, GRID_ALL)));
}

static status map_or_build(struct cache *cache, const struct cache_request *request,
                           const struct data_files *listed) {
    const struct grid *grid = request->grid;
    TRY(cache_key(&cache->key, request, listed));
    cache->entry = string_format("%s/%016" PRIx64, cache->folder, cache->key);
    bool exists = grid_is_leader(grid) && path_exists(cache->entry);
    grid_broadcast(grid, &exists, sizeof exists);
    if (!exists) return build(cache, request, listed);

    const status mapped = grid_agree_patiently(grid, map_entry(cache, grid));
    if (mapped.code != STATUS_DAMAGED) return mapped;
    log_warning("%s, so the data is tokenized again.", mapped.message);
    cache_map_close(&cache->map);
    TRY(grid_agree_patiently(grid, grid_is_leader(grid) ? cache_advise(folder_remove(cache->entry))
                                                        : OK));
    return build(cache, request, listed);
}

status cache_open(struct cache **out, const struct cache_request *request) {
    struct cache *cache = *out = memory_new(1, sizeof *cache);
    cache->folder = string_copy(request->folder);
    AUTO(data_files_free) struct data_files listed = {0};
    TRY(grid_agree(request->grid, listing_make(&listed, request->files, "data.train")));
    TRY(grid_compare_files(request->grid, &listed.paths, "the list of files in data.train"));
    TRY(map_or_build(cache, request, &listed));
    stats_log_notes(&cache->map.summary.stats, &listed.paths);
    return OK;
}

/* If another job has got there first, the rename fails and this job goes on with its own copy. */
void cache_keep(struct cache *cache) {
    if (!cache->partial || file_rename(cache->partial, cache->entry).code != STATUS_OK) return;
    free(cache->partial);
    cache->partial = NULL;
}

void cache_close(struct cache *cache) {
    if (!cache) return;
    cache_map_close(&cache->map);
    if (cache->partial) folder_remove(cache->partial);
    if (cache->made_folder) rmdir(cache->folder);
    free(cache->partial);
    free(cache->entry);
    free(cache->folder);
    free(cache);
}

const struct cache_summary *cache_summary(const struct cache *cache) { return &cache->map.summary; }
