/* data_parallel.h: moves weights and gradients over the data axis, a bucket at a time, while the
 * model works on a neighbouring bucket. These only issue ops, and are collective over all ranks. */
#pragma once
#include "param/params.h"

enum bucket_use { USE_VALUES = 1, USE_GRADS = 2 };

/* Whether every replica must make the same visits, even in inference and with no tokens. */
static inline bool traffic_is_in_step(const struct params *params) {
    return params->placement.sharding == SHARDING_PARAMETERS;
}

/* Brings the values up to date after the masters were written from outside. */
void traffic_refresh(const struct params *params, struct grid *grid);
/* The same after an update, which has written this rank's copies. */
void traffic_publish(const struct params *params, struct grid *grid);

/* Makes a bucket's values readable or its gradients writable, or both, until the next visit.
 * `next`, unless NULL, is the bucket whose values that visit will use. */
void traffic_visit(struct params *params, struct grid *grid, struct bucket *bucket,
                   enum bucket_use use, struct bucket *next);
/* Ends a visit that wrote gradients. `is_last` promises that this step will add nothing to them. */
void traffic_leave(struct params *params, struct grid *grid, struct bucket *bucket, bool is_last);

/* Marks every gradient as stale, at the start of a step. */
void traffic_begin_step(struct params *params, struct grid *grid);
/* The gradient, ready to be added to: zeroed first if it was stale. */
tensor traffic_grad(const struct params *params, struct weight *weight);
/* Completes each parameter's `grad`, after the step's last backward pass. */
void traffic_end_step(struct params *params, struct grid *grid);
