/* report.h: one self-contained HTML page about a run, or about several side by side. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

/* Reads what the runs have left so far, and replaces the file at `path`. For one rank. */
status report_write(const char *path, const struct string_list *run_folders);
