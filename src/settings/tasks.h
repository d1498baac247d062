/* tasks.h: the tasks of a mixture. Each has settings of its own, which start as the run's. */
#pragma once
#include "settings/literal.h"
#include "settings/settings.h"

/* Appends a task that has no keys yet, written at `place`. */
status tasks_add(struct task_list *tasks, const char *place);
/* Reads `item` into the last task if it is the name or the rate, and says whether it was. */
status tasks_read_own(struct task_list *tasks, const struct literal *item, bool *is_own);
/* Once every layer is applied, gives each task the run's value of what it has not set. */
void tasks_inherit(struct settings *settings, const char *input);
/* Appends the list as TOML, with only what each task sets itself. */
void tasks_write(struct buffer *text, const struct task_list *tasks);
