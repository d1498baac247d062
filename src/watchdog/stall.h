/* stall.h: judges from the heartbeats whether a job has stalled, and where. */
#pragma once
#include "watchdog/heartbeat.h"

/* Returns the message as a new string, or NULL while no wait has outlasted `limit` by `grace`. */
char *stall_find(const struct peer *peers, int ranks, double now, double limit, double grace);
/* True if the rank has missed so many heartbeats that it is frozen, dead or cut off. */
bool stall_is_silent(const struct peer *peer, double now);
