/* log.h: messages and the progress bar, on stderr. All ranks may call these; one is heard. */
#pragma once
#include "base/status.h"

#include <stdbool.h>

/* Chooses whether this process is heard. It is, until told otherwise. */
void log_enable(bool enabled);
/* Each writes one line, above the progress bar if there is one. */
PRINTF_LIKE(1) void log_info(const char *format, ...);
PRINTF_LIKE(1) void log_warning(const char *format, ...);
PRINTF_LIKE(1) void log_error(const char *format, ...);
/* True when a person watches, so that a bar is drawn. Otherwise callers log plain lines. */
bool log_is_terminal(void);
/* Redraws the bar, `fraction` full, with a text beside it. Does nothing off a terminal. */
PRINTF_LIKE(2) void log_progress(double fraction, const char *format, ...);
/* Removes the bar. */
void log_progress_end(void);
