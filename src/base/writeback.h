/* writeback.h: keeps the disk busy while a large file is still being made. */
#pragma once
#include <fcntl.h>
#include <stdint.h>

/* Sends bytes that were just written on their way, without waiting, so that the fsync at the end
 * finds little left. It is only a hint, and not worth a request for a short run. */
static inline void writeback_start(int descriptor, int64_t size, int64_t offset) {
    if (size >= 256 << 10) sync_file_range(descriptor, offset, size, SYNC_FILE_RANGE_WRITE);
}
