/* lease.h: what a job writes down about itself, and what another can tell from that. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <stdint.h>

struct claim {
    char host[256];
    char machine[96];     /* One boot and one process namespace: where `pid` means this process. */
    int64_t pid, started; /* The start time tells it from a later process of the same id. */
    int64_t inode, place; /* Of the folder; `place` hashes its path. A copy differs in both. */
    char cluster[64];     /* Slurm's; `job` is 0 outside it. */
    int64_t job, restarts;
};

enum verdict { CLAIM_LIVE, CLAIM_DEAD, CLAIM_UNKNOWN };

/* This process's claim to `folder`. */
struct claim claim_own(const char *folder);
/* Makes a new file. */
status claim_write(const struct claim *claim, const char *path);
/* Fails with STATUS_DAMAGED for a file that is gone or incomplete, which claims nothing. */
status claim_read(struct claim *out, const char *path);
/* Whether the process behind `other` lives, as far as this machine and the job ids show. */
enum verdict claim_judge(const struct claim *other, const struct claim *own);
/* What Slurm says of the job behind `other`: CLAIM_LIVE if it is suspended, and CLAIM_DEAD if it
 * has ended and is known to be of this cluster. */
enum verdict claim_ask_slurm(const struct claim *other, const struct claim *own);
