/* lease.h: what a job writes down about itself, and what another can tell from that. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <stdint.h>

struct lease {
    char host[256];
    char machine[96];     /* One boot and one process namespace: where `pid` means this process. */
    int64_t pid, started; /* The start time tells it from a later process of the same id. */
    int64_t inode, place; /* Of the folder; `place` hashes its path. A copy differs in both. */
    char cluster[64];     /* Slurm's; `job` is 0 outside it. */
    int64_t job, restarts;
};

enum verdict { LEASE_LIVE, LEASE_DEAD, LEASE_UNKNOWN };

/* This process's claim to `folder`. */
struct lease lease_own(const char *folder);
/* Makes a new file. */
status lease_write(const struct lease *lease, const char *path);
/* Fails with STATUS_DAMAGED for a file that is gone or incomplete, which claims nothing. */
status lease_read(struct lease *out, const char *path);
/* Whether the process behind `other` lives, as far as this machine and the job ids show. */
enum verdict lease_judge(const struct lease *other, const struct lease *own);
/* What Slurm says of the job behind `other`: LEASE_LIVE if it is suspended, and LEASE_DEAD if it
 * has ended and is known to be of this cluster. */
enum verdict lease_ask_slurm(const struct lease *other, const struct lease *own);
