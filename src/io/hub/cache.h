/* cache.h: one repository's part of the cache that huggingface_hub keeps. */
#pragma once
#include "io/hub/http.h"

struct hub_cache {
    char *folder, *locks;
    char commit[41]; /* Empty until one is chosen. */
    char *snapshot;  /* The folder of that commit's files. */
    bool is_pinned;  /* The commit was asked for, whatever the main branch is. */
};

/* Finds the cache from the environment, and chooses `pinned` or, if that is NULL, the commit that
 * it has for the main branch. */
void hub_cache_open(struct hub_cache *cache, const char *name, const char *pinned);
void hub_cache_close(struct hub_cache *cache);
/* False, with nothing changed, if `commit` is not 40 hexadecimal digits. */
bool hub_cache_choose(struct hub_cache *cache, const char *commit);
/* Records the chosen commit as the main branch, unless it is pinned. */
status hub_cache_publish(const struct hub_cache *cache);

/* For the files of the chosen commit, which may lie one folder down. */
bool hub_cache_has(const struct hub_cache *cache, const char *file);
bool hub_cache_knows_absent(const struct hub_cache *cache, const char *file);
void hub_cache_note_absent(const struct hub_cache *cache, const char *file);
/* Downloads a file, unless the cache has its contents, and links it into the snapshot. */
status hub_cache_add(const struct hub_cache *cache, struct hub_client *client, const char *file,
                     const struct hub_file *description);

/* The user's token as a new string; NULL if there is none, or if it is not to be sent. */
char *hub_cache_token(void);
