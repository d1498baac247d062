/* compare.h: refuses a model whose files differ between ranks. Each is collective over all
 * ranks, and is for a model that every rank has opened. */
#pragma once
#include "grid/grid.h"

status model_source_compare_folder(const struct grid *grid, const char *folder);
status model_source_compare_adapter(const struct grid *grid, const char *folder);
status model_source_compare_t5x(const struct grid *grid, const char *path);
