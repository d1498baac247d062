/* watchdog.h: ends the job when a wait for other ranks lasts too long, and names the rank that did
 * not come. Time in which this process is suspended does not count. */
#pragma once
#include "base/status.h"

#include <mpi.h>
#include <stdbool.h>

/* Called on another thread, just before the job is ended. A stall is STATUS_PEER_LOST. */
typedef void watchdog_hook(void *context, status cause);

/* These need no MPI, so that its start and end are watched too. Calls nest. */
void watchdog_start(watchdog_hook *usual);
void watchdog_stop(void);
/* Starts the heartbeats, which also spread a stop request. Collective over `comm`. */
void watchdog_connect(MPI_Comm comm);
void watchdog_disconnect(void);
/* Until this is called, the limit is run.stall_timeout's default. */
void watchdog_set_limit(double seconds);

/* Replaces the usual hook; NULL puts it back. */
void watchdog_on_stall(watchdog_hook *hook, void *context);
/* This rank's device has failed, so its peers may be stuck on theirs and never come to hear of it.
 * A short wait now ends the job, with that cause. OK takes it back. Safe on any thread. */
void watchdog_expect_stall(status cause);

/* For this rank's own work that may hang: ends the job with `cause` after so many seconds, unless
 * a call with OK comes first. */
void watchdog_set_deadline(double seconds, status cause);

/* Bracket each call that waits for other ranks; `what` is a literal such as "a checkpoint write".
 * They may nest, and each one restarts the clock. */
void watchdog_enter(const char *what);
/* The same for a wait of any length. Only a rank that stays silent or blocked counts as a stall. */
void watchdog_enter_patiently(const char *what);
void watchdog_leave(void);
/* All ranks have just met, so their counts of waits, which show who is behind, start afresh. */
void watchdog_note_meeting(void);

/* ---- A save, which has a clock of its own since it may run beside training. Any thread. ---- */

/* The save has come this far, and `what` is a literal such as "the sync of a checkpoint". NULL ends
 * the watch. */
void watchdog_note_save(const char *what);
/* It begins or ends a wait for other ranks. A rank that is stuck in its own part speaks first. */
void watchdog_note_save_waits(bool waits);
/* This rank's part has failed, after which MPI-IO may hang. A short hang now ends the job, with
 * that cause. */
void watchdog_note_save_failure(status cause);
