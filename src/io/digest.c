#include "io/digest.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/stop.h"
#include "base/tensor.h"

#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha2.h>
#include <nettle/version.h>

enum { BLOCK_BYTES = 1 << 20 };

static void *start(const struct nettle_hash *hash, const struct buffer *bytes) {
    void *state = memory_new(1, hash->context_size);
    hash->init(state);
    if (bytes && bytes->size) hash->update(state, bytes->size, (const uint8_t *)bytes->bytes);
    return state;
}

static struct digest_text finish(const struct nettle_hash *hash, void *state) {
    uint8_t bytes[SHA256_DIGEST_SIZE];
#if NETTLE_VERSION_MAJOR >= 4
    hash->digest(state, bytes);
#else
    hash->digest(state, hash->digest_size, bytes);
#endif
    struct digest_text digest = {0};
    base16_encode_update(digest.text, hash->digest_size, bytes);
    return digest;
}

status digest_file(struct digest_text *out, const struct nettle_hash *hash,
                   const struct buffer *prefix, const char *path) {
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return fail_errno("%s: cannot open it", path);
    const int64_t size = lseek(descriptor, 0, SEEK_END);
    if (size < 0) return fail_errno("%s: cannot read it", path);
    AUTO_FREE void *state = start(hash, prefix);
    AUTO_FREE uint8_t *block = memory_new(BLOCK_BYTES, 1);
    for (int64_t at = 0; at < size; at += BLOCK_BYTES) {
        const size_t count = (size_t)min_of(BLOCK_BYTES, size - at);
        TRY(stop_check());
        TRY(file_read_at(descriptor, block, count, at, path));
        hash->update(state, count, block);
    }
    *out = finish(hash, state);
    return OK;
}

status digest_sha256_of_file(struct digest_text *out, const char *path) {
    return digest_file(out, &nettle_sha256, NULL, path);
}

struct digest_text digest_sha256(const struct buffer *bytes) {
    AUTO_FREE void *state = start(&nettle_sha256, bytes);
    return finish(&nettle_sha256, state);
}
