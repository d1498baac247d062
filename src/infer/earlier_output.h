/* earlier_output.h: guards the file that is at predict.output already. For one rank. */
#pragma once
#include "settings/settings.h"

/* Refuses to replace the other command's records, a run's own files, or data. */
status earlier_output_check(const struct settings *settings, bool scores);
/* Gives the file at `path`, if there is one and `successor` differs from it, a numbered name. */
status earlier_output_set_aside(const char *path, const char *successor);
