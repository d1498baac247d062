/* extent.h: a run of bytes in a file or in memory, which may be packed by zstd. */
#pragma once
#include "base/strings.h"
#include "base/tensor.h"

struct extent {
    const char *path;
    struct range bytes;
    const char *memory; /* Unless NULL, it has the bytes, and the path only names their file. */
};

/* Refuses an extent whose file is absent or too short. */
status extent_check(struct extent extent);
/* Appends the contents. Stops soon after `most` bytes, and takes memory only for those that come.
 */
status extent_read(struct buffer *contents, struct extent extent, bool is_zstd, size_t most);
