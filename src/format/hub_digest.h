/* hub_digest.h: checks a download against the hash that the hub names it by. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>

/* True if `text` is exactly `digits` lower-case hexadecimal digits. */
bool hub_digest_is_hex(const char *text, size_t digits);
/* `etag` is the file's SHA-256, or its SHA-1 as a Git blob. Any other tag passes unchecked. */
status hub_digest_check(bool *is_intact, const char *path, const char *etag);
