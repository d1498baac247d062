/* data_parallel.h: moves weights and gradients over the data axis, a bucket at a time, while the
 * model works on a neighbouring bucket. These only issue ops, and are collective over all ranks. */
#pragma once
#include "param/params.h"

enum bucket_use { USE_VALUES = 1, USE_GRADS = 2 };

/* Whether every replica must make the same visits, even in inference and with no tokens. */
static inline bool dp_is_fully_sharded(const struct params *params) {
    return params->placement.sharding == SHARDING_PARAMETERS;
}

/* Brings the values up to date after the masters were written from outside. */
void dp_refresh(const struct params *params, struct grid *grid);
/* The same after an update, which has written this rank's copies. */
void dp_all_gather_params(const struct params *params, struct grid *grid);

/* Makes a bucket's values readable or its gradients writable, or both, until the next visit.
 * `next`, unless NULL, is the bucket whose values that visit will use. */
void dp_unshard(struct params *params, struct grid *grid, struct bucket *bucket,
                enum bucket_use use, struct bucket *next);
/* Ends a visit that wrote gradients. `is_last` promises that this step will add nothing to them. */
void dp_reduce_grads(struct params *params, struct grid *grid, struct bucket *bucket, bool is_last);

/* Marks every gradient as stale, at the start of a step. */
void dp_begin_step(struct params *params, struct grid *grid);
/* The gradient, ready to be added to: zeroed first if it was stale. */
tensor dp_grad(const struct params *params, struct weight *weight);
/* Completes each parameter's `grad`, after the step's last backward pass. */
void dp_end_step(struct params *params, struct grid *grid);
