/* jobs.h: the jobs that use a model without training it. `weights` is the value of
 * --weights, or NULL. All are collective over all ranks. */
#pragma once
#include "grid/grid.h"
#include "settings/settings.h"

struct requirements;
struct tokenizer;

/* These write a record for each row of predict.input, as stream.h describes: its prediction, or
 * its target's log-probability. */
status predict_run(struct grid *grid, struct settings *settings, const char *weights);
status score_run(struct grid *grid, struct settings *settings, const char *weights);
/* Those of stream.h by which predict_run works under these settings. */
const struct stream_methods *predict_methods(const struct settings *settings);
/* Refuses an output format or kept columns that predict cannot write. Not collective. */
status predict_check_settings(const struct settings *settings);
/* Reads predict.input through, and refuses what predict_run would refuse of it. `bytes` becomes
 * the host memory that the rows may take on one of so many ranks. In `requirements`, a file to
 * decode is taken to be long. */
status predict_check(struct grid *grid, struct settings *settings, int ranks,
                     struct requirements *requirements, int64_t *bytes);
/* The same two for pairs of a query and a document. With rank.qrels, the leader appends the
 * ranking's metrics to `result`. */
status rank_run(struct buffer *result, struct grid *grid, struct settings *settings,
                const char *weights);
status rank_check(struct grid *grid, struct settings *settings, const struct tokenizer *tokenizer,
                  int ranks, struct requirements *requirements, int64_t *bytes);

/* Evaluates the run's best weights on data.validation and data.test, as far as they are named, and
 * appends those objects to `result`. */
status eval_run_with_test(struct buffer *result, struct grid *grid, struct settings *settings);
/* Evaluates on data.validation, and appends the eval object to `result`. */
status eval_run(struct buffer *result, struct grid *grid, struct settings *settings,
                const char *weights, const char *predictions);
