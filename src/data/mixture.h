/* mixture.h: a run's data: one task, or several with their shares of the training rows. */
#pragma once
#include "data/batch/batch.h"
#include "data/cache/cache.h"
#include "data/validation.h"

struct task {
    const char *name; /* NULL outside a mixture. */
    const struct data_settings *data;
    const struct eval_settings *eval;
    struct objective objective;
    struct validation validation, test; /* They may have no rows. */

    struct cache *cache;    /* NULL when it has no training rows, or they were not asked for. */
    int64_t rows, all_rows; /* With data.train_subset, and without. */
    int64_t *subset;        /* The numbers of those rows, in order; or NULL for all. */
    double share;
};

struct mixture {
    const struct data_settings *data;
    struct task *tasks;
    size_t count;
    int64_t rows; /* Of all tasks: the length of an epoch. */
};

/* Reads the validation rows and, with `trains`, opens the training rows in the cache. Collective
 * over all ranks. Close the mixture whether or not this fails. */
status mixture_open(struct mixture *out, const struct grid *grid, const struct data_settings *data,
                    const struct eval_settings *eval, const struct tokenizer *tokenizer,
                    bool trains);
/* Leaves each task only the rows of its data.train_subset. Collective over all ranks. */
status mixture_draw_subsets(struct mixture *mixture, const struct grid *grid, uint64_t seed);
/* Refuses a data.truncate that names no field. Under [data], it need suit only one task. */
status mixture_check_truncate(const struct data_settings *data);
/* Reads the tasks' test rows too. Collective over all ranks. */
status mixture_read_tests(struct mixture *mixture, const struct grid *grid);
/* Accepts a zeroed mixture. */
void mixture_close(struct mixture *mixture);
/* See cache_keep. */
void mixture_keep(const struct mixture *mixture);

bool mixture_has_validation(const struct mixture *mixture);
bool mixture_has_test(const struct mixture *mixture);
/* Equal when the training rows and their order are, for one seed; 0 when there are none. */
uint64_t mixture_fingerprint(const struct mixture *mixture);
/* The longest training rows. */
struct lengths mixture_longest(const struct mixture *mixture);
/* Their mean, rounded up. Rows that an objective makes count as its longest. */
struct lengths mixture_mean(const struct mixture *mixture);

/* subset.c: draws at least `wanted` of the task's rows, and the fewest more that keep equal sources
 * together. Collective over all ranks. */
status task_draw_subset(struct task *task, const struct grid *grid, int64_t wanted, uint64_t seed);

/* Adds to a batch's bounds what a contrastive objective brings. */
void mixture_bound_documents(struct batch_bounds *bounds, const struct mixture *mixture);

/* decoding.c: makes the mixture's tokenizer keep in its texts the special tokens, and the spaces
 * before punctuation, that the targets have. */
void mixture_fit_decoding(struct mixture *mixture, struct tokenizer *tokenizer);

/* describe.c: logs the report on the data. Unless `is_thorough`, it searches only the start of a
 * huge training set for validation rows. Collective over all ranks. */
void mixture_describe(const struct mixture *mixture, const struct grid *grid, bool is_thorough);
