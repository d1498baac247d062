/* tensorboard.h: writes scalars and texts to a TensorBoard event file. For one rank. */
#pragma once
#include "base/status.h"

#include <stdint.h>

struct tensorboard;

/* Makes the folder and leaves one event file in it, which goes on from the first `kept_bytes` of
 * the newest that was there: 0 starts afresh, and an earlier tensorboard_bytes resumes. */
status tensorboard_open(struct tensorboard **out, const char *folder, int64_t kept_bytes);
/* The length of all events so far. */
int64_t tensorboard_bytes(const struct tensorboard *board);
/* `wall_time` is in Unix seconds. A failure to write is kept for tensorboard_flush. */
void tensorboard_scalar(struct tensorboard *board, const char *tag, int64_t step, double wall_time,
                        double value);
/* The text is shown as it is, line by line, and never read as Markdown or HTML. */
void tensorboard_text(struct tensorboard *board, const char *tag, int64_t step, double wall_time,
                      const char *text);
/* Hands all events so far to the file system, so that TensorBoard sees them. */
status tensorboard_flush(struct tensorboard *board);
/* Flushes and frees; accepts NULL. */
void tensorboard_close(struct tensorboard *board);
