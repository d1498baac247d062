/* metrics_log.h: a run's history, in metrics.jsonl and for TensorBoard. For one rank. */
#pragma once
#include "checkpoint/train_state.h"
#include "io/table/writer.h"

struct journal;

/* Cuts both back to what they held when `progress` was saved, so that each step appears once. */
status journal_open(struct journal **out, const char *output, const struct progress *progress);
/* Accepts NULL. */
void journal_close(struct journal *journal);
/* Adds one object, which starts with "event", "step" and any "task". Its reals are also curves. */
status journal_add(struct journal *journal, const struct field *fields, size_t count);
void journal_add_text(struct journal *journal, const char *tag, int64_t step, const char *text);
/* Syncs, and records their lengths in `progress`, which is about to be saved. */
status journal_mark(struct journal *journal, struct progress *progress);
