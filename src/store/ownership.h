/* ownership.h: one job at a time in a run's folder. */
#pragma once
#include "base/status.h"

struct ownership;

/* Makes the folder and takes it. Refuses, naming the owner, while another job lives in it; a killed
 * or requeued job's folder is free at once. Works without file locks. Call it on one rank. */
status ownership_take(struct ownership **out, const char *output);
/* Accepts NULL. */
void ownership_release(struct ownership *ownership);
