/* host_memory.h: how much of its node's memory a job may use. */
#pragma once

/* In bytes: what is installed or, if less, what a container or the batch system allows. */
double host_memory_limit(void);
