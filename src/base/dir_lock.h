/* dir_lock.h: one job at a time in a run's folder. */
#pragma once
#include "base/status.h"

#include <stdbool.h>

struct ownership;

/* Makes the folder and takes it. Refuses, naming the owner, while another job lives in it; a killed
 * or requeued job's folder is free at once. Works without file locks. Call it on one rank. */
status ownership_take(struct ownership **out, const char *output);
/* The file by which this job holds the folder. */
const char *ownership_claim_path(const struct ownership *ownership);
/* True if a job that lives, or that Slurm has suspended, has the folder. It can take some seconds
 * to tell that one on another host has died. */
bool ownership_is_held(const char *output);
/* Accepts NULL. */
void ownership_release(struct ownership *ownership);
