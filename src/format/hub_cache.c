#include "format/hub_cache.h"

#include "base/environment.h"
#include "base/files.h"
#include "base/log.h"
#include "format/hub_digest.h"
#include "format/hub_download.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SMALL_FILE_LIMIT = 64 << 10 };
static const char spaces[] = " \t\r\n";

/* As in Python, a leading "~/" is the home folder. */
static char *expand(const char *path) {
    if (!string_starts_with(path, "~/")) return string_copy(path);
    const struct passwd *user = environment_value("HOME") ? NULL : getpwuid(getuid());
    const char *home = user ? user->pw_dir : environment_value("HOME");
    return path_join(home ? home : ".", path + 2);
}

/* Where `override` says, else `name` in Hugging Face's home. */
static char *locate(const char *override, const char *name) {
    if (override) return expand(override);
    const char *home = environment_value("HF_HOME"), *caches = environment_value("XDG_CACHE_HOME");
    char *path = home ? path_join(home, name)
                      : string_format("%s/huggingface/%s", caches ? caches : "~/.cache", name);
    char *expanded = expand(path);
    free(path);
    return expanded;
}

/* A new string, or NULL if `text` holds no word. */
static char *first_word(const char *text) {
    text += strspn(text, spaces);
    return text[0] ? string_format("%.*s", (int)strcspn(text, spaces), text) : NULL;
}

/* Frees `path`. */
static char *first_word_of_file(char *path) {
    struct buffer text = {0};
    const bool was_read = file_read(&text, path, SMALL_FILE_LIMIT).code == STATUS_OK;
    char *word = was_read ? first_word(buffer_text(&text)) : NULL;
    buffer_free(&text);
    free(path);
    return word;
}

char *hub_cache_token(void) {
    const char *token = environment_value("HF_TOKEN");
    if (!token) token = environment_value("HUGGING_FACE_HUB_TOKEN");
    if (token) return first_word(token);
    return first_word_of_file(locate(environment_value("HF_TOKEN_PATH"), "token"));
}

void hub_cache_open(struct hub_cache *cache, const char *name) {
    const char *override = environment_value("HF_HUB_CACHE"), *slash = strchr(name, '/');
    char *root = locate(override ? override : environment_value("HUGGINGFACE_HUB_CACHE"), "hub");
    char *key = slash ? string_format("models--%.*s--%s", (int)(slash - name), name, slash + 1)
                      : string_format("models--%s", name);
    *cache = (struct hub_cache){.folder = path_join(root, key),
                                .locks = string_format("%s/.locks/%s", root, key)};
    char *commit = first_word_of_file(path_join(cache->folder, "refs/main"));
    if (commit) hub_cache_choose(cache, commit);
    free(commit);
    free(key);
    free(root);
}

void hub_cache_close(struct hub_cache *cache) {
    free(cache->folder);
    free(cache->locks);
    free(cache->snapshot);
}

bool hub_cache_choose(struct hub_cache *cache, const char *commit) {
    if (!hub_digest_is_hex(commit, sizeof cache->commit - 1)) return false;
    memcpy(cache->commit, commit, sizeof cache->commit);
    free(cache->snapshot);
    cache->snapshot = string_format("%s/snapshots/%s", cache->folder, commit);
    return true;
}

static status create_parent(const char *path) {
    char *parent = path_parent(path);
    const status result = folder_create(parent);
    free(parent);
    return result;
}

/* Waits for the lock that huggingface_hub takes too; close `*descriptor` to release it. On a file
 * system without locks it goes on, and the checksum catches a collision. */
static status lock(int *descriptor, const struct hub_cache *cache, const char *key,
                   const char *what) {
    TRY(folder_create(cache->locks));
    char *path = string_format("%s/%s.lock", cache->locks, key);
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    const status opened = *descriptor < 0 ? fail_errno("%s: cannot write it", path) : OK;
    free(path);
    TRY(opened);
    if (flock(*descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return OK;
    log_info("Waiting for another process, which is fetching %s", what);
    while (flock(*descriptor, LOCK_EX) != 0 && errno == EINTR) continue;
    return OK;
}

status hub_cache_publish(const struct hub_cache *cache) {
    char *known = first_word_of_file(path_join(cache->folder, "refs/main"));
    const bool is_current = known && strcmp(known, cache->commit) == 0;
    free(known);
    if (is_current) return OK;
    int descriptor;
    TRY(lock(&descriptor, cache, "main", "this model"));
    char *path = path_join(cache->folder, "refs/main");
    status result = create_parent(path);
    if (result.code == STATUS_OK) result = file_replace(path, cache->commit, strlen(cache->commit));
    free(path);
    close(descriptor);
    return result;
}

static char *path_in(const struct hub_cache *cache, const char *part, const char *file) {
    return string_format("%s/%s/%s/%s", cache->folder, part, cache->commit, file);
}

static bool exists_in(const struct hub_cache *cache, const char *part, const char *file) {
    char *path = path_in(cache, part, file);
    const bool exists = cache->commit[0] && path_exists(path);
    free(path);
    return exists;
}

bool hub_cache_has(const struct hub_cache *cache, const char *file) {
    return exists_in(cache, "snapshots", file);
}

bool hub_cache_knows_absent(const struct hub_cache *cache, const char *file) {
    return exists_in(cache, ".no_exist", file);
}

/* It only saves a request next time, so a failure does not matter. */
void hub_cache_note_absent(const struct hub_cache *cache, const char *file) {
    char *path = path_in(cache, ".no_exist", file);
    if (create_parent(path).code == STATUS_OK) file_replace(path, "", 0);
    free(path);
}

static status download_blob(const char *blob, struct hub_client *client, const char *commit,
                            const char *file, const struct hub_file *description) {
    struct stat info;
    if (stat(blob, &info) == 0 && (description->size < 0 || info.st_size == description->size))
        return OK;
    TRY(create_parent(blob));
    return hub_download(blob, client, commit, file, description);
}

static status link_blob(const struct hub_cache *cache, const char *file, const char *blob) {
    if (hub_cache_has(cache, file)) return OK;
    TRY(folder_create(cache->snapshot));
    char *link = path_join(cache->snapshot, file);
    char *target = string_format("../../blobs/%s", path_name(blob));
    unlink(link); /* It may be left over from a blob that was deleted. */
    /* A file system without links gets the file itself. */
    const status result = symlink(target, link) == 0 ? OK : file_rename(blob, link);
    free(target);
    free(link);
    return result;
}

status hub_cache_add(const struct hub_cache *cache, struct hub_client *client, const char *file,
                     const struct hub_file *description) {
    const char *etag = description->etag;
    if (!etag[0] || etag[0] == '.' || strchr(etag, '/'))
        return fail(STATUS_IO, "the hub gave %s the tag \"%s\", which cannot name a file.", file,
                    etag);
    int descriptor;
    TRY(lock(&descriptor, cache, etag, file));
    char *blob = string_format("%s/blobs/%s", cache->folder, etag);
    status result = download_blob(blob, client, cache->commit, file, description);
    if (result.code == STATUS_OK) result = link_blob(cache, file, blob);
    free(blob);
    close(descriptor);
    return result;
}
