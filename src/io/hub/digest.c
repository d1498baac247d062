#include "io/hub/digest.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/stop.h"
#include "base/tensor.h"

#include <fcntl.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK_BYTES = 1 << 20 };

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

static status feed(void *state, const struct digest *digest, int descriptor, const char *path) {
    const int64_t size = lseek(descriptor, 0, SEEK_END);
    if (size < 0) return fail_errno("%s: cannot read it", path);
    if (digest->is_of_git_blob) {
        AUTO_FREE char *prefix = string_format("blob %" PRId64, size);
        digest->hash->update(state, strlen(prefix) + 1, (const uint8_t *)prefix);
    }
    AUTO_FREE uint8_t *block = memory_new(BLOCK_BYTES, 1);
    for (int64_t at = 0; at < size; at += BLOCK_BYTES) {
        const size_t count = (size_t)min_of(BLOCK_BYTES, size - at);
        TRY(stop_check());
        TRY(file_read_at(descriptor, block, count, at, path));
        digest->hash->update(state, count, block);
    }
    return OK;
}

static status compare(bool *is_equal, const struct digest *digest, int descriptor, const char *path,
                      const char *etag) {
    const struct nettle_hash *hash = digest->hash;
    uint8_t bytes[SHA256_DIGEST_SIZE];
    char text[BASE16_ENCODE_LENGTH(SHA256_DIGEST_SIZE) + 1] = {0};
    AUTO_FREE void *state = memory_new(1, hash->context_size);
    hash->init(state);
    TRY(feed(state, digest, descriptor, path));
#if NETTLE_VERSION_MAJOR >= 4
    hash->digest(state, bytes);
#else
    hash->digest(state, hash->digest_size, bytes);
#endif
    base16_encode_update(text, hash->digest_size, bytes);
    *is_equal = strcmp(text, etag) == 0;
    return OK;
}

status hub_digest_check(bool *is_intact, const char *path, const char *etag) {
    *is_intact = false;
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return fail_errno("%s: cannot open it", path);
    for (size_t i = 0; i < COUNT_OF(digests) && !*is_intact; i++)
        if (has_form_of(&digests[i], etag))
            TRY(compare(is_intact, &digests[i], descriptor, path, etag));
    return OK;
}
