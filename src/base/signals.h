/* signals.h: takes all asynchronous signals on one thread that computes nothing.
 *
 * oneDNN's kernels point the stack pointer into a heap buffer, so a handler's frame on a computing
 * thread would corrupt the heap. That goes for any handler, a library's or the caller's too. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

/* Blocks signals in this thread and in those that it starts, and starts the signal thread. With
 * `can_stop`, the stop signals only request a stop, and a closed pipe is a write error. Calls nest;
 * the outermost end puts the caller's mask and actions back. */
void signals_begin(bool can_stop);
void signals_end(void);
/* Blocks signals in a thread that is older than signals_begin and is about to compute. */
void signals_block(void);
/* Sets what the signal thread calls when this process's parent sends SIGTERM; NULL for nothing. */
void signals_on_parent_term(void (*action)(void));
/* clock_seconds at the outermost signals_begin, from which run.time_limit counts. */
double signals_began_at(void);
