/* holdout.h: the rows of data.train that data.validation_split holds out.
 *
 * They are those whose sources have the lowest hashes. So equal sources stay on one side, and
 * neither the grid, the seed, the tokenizer nor the order of the rows changes the choice. */
#pragma once
#include "data/rows/rows.h"

struct holdout {
    uint64_t below;     /* For row_format's held_below. */
    int64_t all_rows;   /* Of data.train. */
    struct buffer rows; /* In file order, for rows_open_saved. Empty if no split is possible. */
};

/* `amount` is a share below 1, or else a count. The other arguments are as for rows_open. It reads
 * the files twice, divided among the ranks. Collective over all ranks. Free `out` either way. */
status holdout_make(struct holdout *out, const struct grid *grid, double amount,
                    struct row_format format, const struct data_files *files, bool with_targets,
                    char *const *columns, size_t column_count);
void holdout_free(struct holdout *holdout);
