/* compare.h: refuses a job whose ranks do not have the same inputs, naming the input and two ranks
 * that differ in it. Each is collective over all ranks, and fails alike on all. */
#pragma once
#include "grid/grid.h"

/* `what` names the thing that has this hash, as in "the tokenizer of runs/a". */
PRINTF_LIKE(3) status grid_compare(const struct grid *grid, uint64_t hash, const char *what, ...);
/* The message quotes the first line that differs. */
status grid_compare_lines(const struct grid *grid, const char *lines, const char *what);
/* Compares the files' contents; `what` names the list. Large files that all ranks see with the same
 * size and times are taken for one file on a shared file system, and are not read. */
status grid_compare_files(const struct grid *grid, const struct string_list *paths,
                          const char *what);
