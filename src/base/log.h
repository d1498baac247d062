/* log.h: messages and the progress bar, on stderr. All ranks may call these; one prints. */
#pragma once
#include "base/strings.h"

/* Chooses whether this process prints, as it does by default. */
void log_enable(bool enabled);
/* Each writes one line, above the progress bar if there is one. */
PRINTF_LIKE(1) void log_info(const char *format, ...);
PRINTF_LIKE(1) void log_warning(const char *format, ...);
PRINTF_LIKE(1) void log_error(const char *format, ...);
/* From now on, also adds each warning that is printed to `list`; NULL ends that. */
void log_keep_warnings(struct string_list *list);
/* From now on, holds a copy of each line, until log_copy_to appends them to a file. Later lines go
 * there too. A file that cannot be written, or that stderr already is, gets none. */
void log_copy_begin(void);
void log_copy_to(const char *path, const char *heading);
/* `failure` is the message that will be printed last, or NULL. */
void log_copy_end(const char *failure);
/* True when a person watches, so that a bar is drawn. Otherwise callers log plain lines. */
bool log_is_terminal(void);
/* Redraws the bar, `fraction` full, with a text beside it. Does nothing off a terminal. */
PRINTF_LIKE(2) void log_progress(double fraction, const char *format, ...);
/* Removes the bar. */
void log_progress_end(void);
