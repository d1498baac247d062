/* selftest.h: checks a machine's back end and collectives, and measures them. */
#pragma once
#include "grid/grid.h"
#include "settings/settings.h"

/* Prints a table on stdout, and fails if any of its checks did. Collective over all ranks. */
status selftest_run(struct grid *grid, const struct settings *settings);
