/* t5x_find.h: which file holds the T5X checkpoint that a path means. */
#pragma once
#include "base/status.h"

/* Gives a new string to free, whether or not it fails. Orbax's checkpoints are refused. */
status t5x_find(char **file, const char *path);
