/* lease.h: the file in which a job names itself as a folder's owner, and which it keeps locked. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

struct lease {
    char host[256];
    int64_t pid;
    bool is_locked;   /* False where the file system has no locks. */
    char cluster[64]; /* Slurm's; `job` is 0 outside it. */
    int64_t job, restarts;
};

enum verdict { LEASE_LIVE, LEASE_DEAD, LEASE_UNKNOWN };

/* Describes this process. */
struct lease lease_own(void);
/* Makes a new file, which is locked until `*descriptor` is closed. That is -1 if none was made. */
status lease_write(int *descriptor, const struct lease *lease, const char *path);
/* Fails with STATUS_DAMAGED for a file that is gone or incomplete, which holds no folder. */
status lease_read(struct lease *out, const char *path);
/* Whether the owner of `other`, which was read from `path`, lives, as far as the file's lock and
 * Slurm's restart count show. */
enum verdict lease_judge(const struct lease *other, const char *path, const struct lease *own);
