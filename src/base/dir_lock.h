/* dir_lock.h: one job at a time in a run's folder. */
#pragma once
#include "base/status.h"

#include <stdbool.h>

struct dir_lock;

/* Makes the folder and takes it. Refuses, naming the owner, while another job lives in it. The
 * folder is free at once if its owner was killed on this host or was an earlier attempt of this
 * Slurm job, and else when the owner's heartbeat has stopped. Works without file locks. Call it on
 * one rank. */
status dir_lock_take(struct dir_lock **out, const char *output);
/* The file by which this job holds the folder. */
const char *dir_lock_lease_path(const struct dir_lock *dir_lock);
/* True if a job that lives, even a suspended one, has the folder. It can take some seconds to tell
 * that a job on another host has died. */
bool dir_lock_is_held(const char *output);
/* Accepts NULL. */
void dir_lock_release(struct dir_lock *dir_lock);
