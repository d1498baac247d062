/* watchdog.h: ends the job, with a message, when a wait for other ranks lasts too long. */
#pragma once
#include <mpi.h>

/* Starts watching. A limit of 0 watches nothing. */
void watchdog_start(MPI_Comm comm, double limit_seconds);
void watchdog_stop(void);
/* Sets what is called, on another thread, just before the job is ended; NULL for nothing. */
void watchdog_on_stall(void (*last_words)(void *context, const char *message), void *context);
/* This rank's device has failed, so its peers may be stuck on theirs and never come to hear of it.
 * A short wait now ends the job, with `cause` as the message. NULL takes that back. */
void watchdog_expect_stall(const char *cause);
/* Bracket each call that waits for other ranks; `what` is a literal such as "a checkpoint write".
 * They may nest, and each one restarts the clock. */
void watchdog_enter(const char *what);
void watchdog_leave(void);
