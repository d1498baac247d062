/* large_file.h: a file that several nodes fill at once. It is cut into stripes, each of which one
 * process writes in one call, so no two nodes cache the same page or contend for the same lock. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

enum { STRIPE_BYTES = 8 << 20 };

/* Makes a new file, laid out for `writers` where the file system has a layout, and takes its space.
 * For rank 0. `label` is for the message. Close `descriptor` unless it is -1, whether or not this
 * fails. */
status large_file_create(int *descriptor, const char *path, int64_t bytes, int writers,
                         const char *label);
/* Refuses a size over the `ulimit -f` of this process, which is that rank. */
status large_file_check_limit(int64_t bytes, const char *label, int rank);
/* STRIPE_BYTES, or more where the file system's blocks are larger. */
int64_t large_file_stripe_bytes(int descriptor);
/* Sends a stripe that was just written to the disk, and waits for one that this process wrote some
 * time before, `step` bytes apart each. So little is left for fsync, and the page cache stays
 * small. */
status large_file_write_behind(int descriptor, int64_t offset, int64_t size, int64_t step,
                               const char *label);
/* Whether an errno says that written bytes were lost. */
bool is_write_error(int number);
