/* host_memory.h: how much of its node's memory a rank may use. */
#pragma once
#include <stdint.h>

/* The kernel kills a job that fills its memory. The rest is for the libraries and the data. */
enum { HOST_MEMORY_PERCENT = 90 };

/* For each of a node's `ranks`: an equal part of that much of what is installed or, if less, of
 * what a container or the batch system allows. What is free does not count. */
int64_t host_memory_share(int ranks);
