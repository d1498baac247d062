#include "io/hub/digest.h"

#include "base/auto.h"
#include "base/memory.h"
#include "io/digest.h"

#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <string.h>
#include <sys/stat.h>

/* What an ETag can be. The hub uses the first two, and mirrors on object stores the others. */
static const struct digest {
    const struct nettle_hash *hash;
    bool is_of_git_blob;
} digests[] = {
    {&nettle_sha256, false},
    {&nettle_sha1, true},
    {&nettle_sha1, false},
    {&nettle_md5, false},
};

bool hub_digest_is_hex(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static bool has_form_of(const struct digest *digest, const char *etag) {
    return hub_digest_is_hex(etag, BASE16_ENCODE_LENGTH((size_t)digest->hash->digest_size));
}

bool hub_digest_is_known(const char *etag) {
    for (size_t i = 0; i < COUNT_OF(digests); i++)
        if (has_form_of(&digests[i], etag)) return true;
    return false;
}

status hub_digest_check(bool *is_intact, const char *path, const char *etag) {
    *is_intact = false;
    struct stat info;
    if (stat(path, &info) != 0) return fail_errno("%s: cannot open it", path);
    AUTO(buffer_free) struct buffer blob = {0};
    buffer_printf(&blob, "blob %" PRId64, (int64_t)info.st_size);
    buffer_append(&blob, "", 1);
    for (const struct digest *d = digests; d < digests + COUNT_OF(digests) && !*is_intact; d++) {
        if (!has_form_of(d, etag)) continue;
        struct digest_text found;
        TRY(digest_file(&found, d->hash, d->is_of_git_blob ? &blob : NULL, path));
        *is_intact = strcmp(found.text, etag) == 0;
    }
    return OK;
}
