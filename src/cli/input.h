/* input.h: the start and end of every command that is driven by settings. */
#pragma once
#include "cli/arguments.h"
#include "grid/grid.h"
#include "settings/settings.h"

/* Parses the words, of which the first, if any, is the input file; loads the settings; and starts
 * the watch for stalls. Collective over all ranks. */
status input_open(struct settings **out, const struct grid *grid, const struct syntax *syntax,
                  int argc, char **argv);
void input_close(struct settings *settings);
