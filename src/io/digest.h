/* digest.h: cryptographic hashes, as lower-case hexadecimal text. */
#pragma once
#include "base/strings.h"

struct nettle_hash;

struct digest_text {
    char text[65];
};

/* Of `prefix` (which may be NULL) and the file's contents, by a hash of at most 256 bits. It heeds
 * a stop. */
status digest_file(struct digest_text *out, const struct nettle_hash *hash,
                   const struct buffer *prefix, const char *path);
/* As sha256sum prints it. */
status digest_sha256_of_file(struct digest_text *out, const char *path);
struct digest_text digest_sha256(const struct buffer *bytes);
