/* metrics_log.h: a run's history, in metrics.jsonl and for TensorBoard. For one rank. */
#pragma once
#include "checkpoint/train_state.h"
#include "io/table/writer.h"

struct metrics_log;

/* Cuts both back to what they held when `state` was saved, so that each step appears once. */
status metrics_log_open(struct metrics_log **out, const char *output,
                        const struct train_state *state);
/* Accepts NULL. */
void metrics_log_close(struct metrics_log *log);
/* Adds one object, which has "event", "step" and any "task". Its reals are also curves. */
status metrics_log_add(struct metrics_log *log, const struct field *fields, size_t count);
void metrics_log_add_text(struct metrics_log *log, const char *tag, int64_t step, const char *text);
/* Syncs, and records their lengths in `state`, which is about to be saved. */
status metrics_log_mark(struct metrics_log *log, struct train_state *state);
/* Appends the last few megabytes of a run's metrics.jsonl, if it can be read. */
void metrics_log_read_end(struct buffer *text, const char *output);
