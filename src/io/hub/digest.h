/* digest.h: checks a download against the hash that the hub names it by. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>

/* True if `text` is exactly `digits` lower-case hexadecimal digits. */
bool hub_digest_is_hex(const char *text, size_t digits);
/* True if `etag` has the form of a hash that hub_digest_check knows. */
bool hub_digest_is_known(const char *etag);
/* `*is_intact` is true only if `etag` is one of the known hashes of the file. Heeds a stop. */
status hub_digest_check(bool *is_intact, const char *path, const char *etag);
