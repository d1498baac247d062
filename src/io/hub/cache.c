#include "io/hub/cache.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/log.h"
#include "base/stop.h"
#include "io/hub/digest.h"
#include "io/hub/download.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SMALL_FILE_LIMIT = 64 << 10 };
static const char spaces[] = " \t\r\n";

/* As Python's expanduser: a leading "~" or "~user" is a home folder. */
static char *expand_home(const char *path) {
    if (path[0] != '~') return string_copy(path);
    const size_t length = strcspn(path, "/");
    const char *home = length == 1 ? environment_value("HOME") : NULL;
    if (!home) {
        AUTO_FREE char *name = string_format("%.*s", (int)length - 1, path + 1);
        const struct passwd *user = name[0] ? getpwnam(name) : getpwuid(getuid());
        if (user) home = user->pw_dir;
    }
    return home ? string_format("%s%s", home, path + length) : string_copy(path);
}

/* Appends the value of the $NAME or ${NAME} that `text` starts with, and returns its length in
 * `text`: 0 if there is none, or if it is not set. */
static size_t append_variable(struct buffer *out, const char *text) {
    if (text[0] != '$') return 0;
    const size_t braces = text[1] == '{';
    const char *start = text + 1 + braces;
    size_t length = 0;
    while (isalnum((unsigned char)start[length]) || start[length] == '_') length++;
    if (braces && start[length] != '}') return 0;
    AUTO_FREE char *name = string_format("%.*s", (int)length, start);
    const char *value = getenv(name);
    if (value) buffer_printf(out, "%s", value);
    return value ? 1 + length + 2 * braces : 0;
}

/* As huggingface_hub reads a path. wordexp would also split it, and treat quotes and globs. */
static char *expand(const char *path) {
    AUTO_FREE char *from_home = expand_home(path);
    AUTO(buffer_free) struct buffer expanded = {0};
    for (const char *rest = from_home; *rest;) {
        const size_t used = append_variable(&expanded, rest);
        if (!used) buffer_append(&expanded, rest, 1);
        rest += used ? used : 1;
    }
    return string_copy(buffer_text(&expanded));
}

/* Where `override` says, else `name` in Hugging Face's home. */
static char *locate(const char *override, const char *name) {
    if (override) return expand(override);
    const char *home = environment_value("HF_HOME"), *caches = environment_value("XDG_CACHE_HOME");
    AUTO_FREE char *path =
        home ? path_join(home, name)
             : string_format("%s/huggingface/%s", caches ? caches : "~/.cache", name);
    return expand(path);
}

/* A new string, or NULL if `text` holds no word. */
static char *first_word(const char *text) {
    text += strspn(text, spaces);
    return text[0] ? string_format("%.*s", (int)strcspn(text, spaces), text) : NULL;
}

static char *first_word_of_file(const char *path) {
    AUTO(buffer_free) struct buffer text = {0};
    const bool was_read = file_read(&text, path, SMALL_FILE_LIMIT).code == STATUS_OK;
    return was_read ? first_word(buffer_text(&text)) : NULL;
}

char *hub_cache_token(void) {
    if (environment_is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return NULL;
    const char *token = environment_value("HF_TOKEN");
    if (!token) token = environment_value("HUGGING_FACE_HUB_TOKEN");
    if (token) return first_word(token);
    AUTO_FREE char *path = locate(environment_value("HF_TOKEN_PATH"), "token");
    return first_word_of_file(path);
}

void hub_cache_open(struct hub_cache *cache, const char *name, const char *pinned) {
    const char *override = environment_value("HF_HUB_CACHE"), *slash = strchr(name, '/');
    AUTO_FREE char *root =
        locate(override ? override : environment_value("HUGGINGFACE_HUB_CACHE"), "hub");
    AUTO_FREE char *key =
        slash ? string_format("models--%.*s--%s", (int)(slash - name), name, slash + 1)
              : string_format("models--%s", name);
    *cache = (struct hub_cache){.folder = path_join(root, key),
                                .locks = string_format("%s/.locks/%s", root, key)};
    cache->is_pinned = pinned && hub_cache_choose(cache, pinned);
    if (cache->is_pinned) return;
    AUTO_FREE char *ref = path_join(cache->folder, "refs/main"), *commit = first_word_of_file(ref);
    if (commit) hub_cache_choose(cache, commit);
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
    AUTO_FREE char *parent = path_parent(path);
    return folder_create(parent);
}

static bool is_held_elsewhere(int descriptor) {
    return flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

/* Waits for the lock that huggingface_hub takes too; close `*descriptor` whether or not this fails.
 * On a file system without locks it goes on, and the checksum catches a collision. */
static status lock(int *descriptor, const struct hub_cache *cache, const char *key,
                   const char *what) {
    TRY(folder_create(cache->locks));
    AUTO_FREE char *path = string_format("%s/%s.lock", cache->locks, key);
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor < 0) return fail_errno("%s: cannot write it", path);
    if (!is_held_elsewhere(*descriptor)) return OK;
    log_info("Waiting for another process, which is fetching %s", what);
    while (is_held_elsewhere(*descriptor)) TRY(stop_sleep(0.1));
    return OK;
}

status hub_cache_publish(const struct hub_cache *cache) {
    AUTO_FREE char *ref = path_join(cache->folder, "refs/main"), *known = first_word_of_file(ref);
    if (cache->is_pinned || (known && strcmp(known, cache->commit) == 0)) return OK;
    AUTO_CLOSE int descriptor = -1;
    TRY(lock(&descriptor, cache, "main", "this model"));
    TRY(create_parent(ref));
    return file_replace(ref, cache->commit, strlen(cache->commit));
}

static char *path_in(const struct hub_cache *cache, const char *part, const char *file) {
    return string_format("%s/%s/%s/%s", cache->folder, part, cache->commit, file);
}

static bool exists_in(const struct hub_cache *cache, const char *part, const char *file) {
    AUTO_FREE char *path = path_in(cache, part, file);
    return cache->commit[0] && path_exists(path);
}

bool hub_cache_has(const struct hub_cache *cache, const char *file) {
    return exists_in(cache, "snapshots", file);
}

bool hub_cache_knows_absent(const struct hub_cache *cache, const char *file) {
    return exists_in(cache, ".no_exist", file);
}

/* The marker only saves a request next time, so a failure does not matter. */
void hub_cache_note_absent(const struct hub_cache *cache, const char *file) {
    AUTO_FREE char *path = path_in(cache, ".no_exist", file);
    if (create_parent(path).code == STATUS_OK) file_replace(path, "", 0);
}

static status link_blob(const struct hub_cache *cache, const char *file, const char *blob) {
    if (hub_cache_has(cache, file)) return OK;
    AUTO_FREE char *link = path_join(cache->snapshot, file);
    TRY(create_parent(link));
    AUTO_FREE char *target =
        string_format("%s../../blobs/%s", strchr(file, '/') ? "../" : "", path_name(blob));
    unlink(link); /* The link may be left over from a blob that was deleted. */
    /* A file system without links gets the file itself. */
    return symlink(target, link) == 0 ? OK : file_rename(blob, link);
}

status hub_cache_add(const struct hub_cache *cache, struct hub_client *client, const char *file,
                     const struct hub_file *description) {
    const char *etag = description->etag;
    /* This also keeps the tag, which names the blob, from leaving the cache. */
    if (!hub_digest_is_known(etag))
        return fail(STATUS_IO,
                    "%s cannot be verified: its ETag \"%s\" is no SHA-256, SHA-1 or MD5.\nSet "
                    "HF_ENDPOINT to a mirror that keeps the hub's ETags, or fill the cache "
                    "unverified with `hf download %s`.",
                    file, etag, hub_client_name(client));
    AUTO_CLOSE int descriptor = -1;
    TRY(lock(&descriptor, cache, etag, file));
    AUTO_FREE char *blob = string_format("%s/blobs/%s", cache->folder, etag);
    struct stat info;
    if (stat(blob, &info) != 0 || (description->size >= 0 && info.st_size != description->size)) {
        TRY(create_parent(blob));
        TRY(hub_download(blob, client, cache->commit, file, description));
    }
    return link_blob(cache, file, blob);
}
