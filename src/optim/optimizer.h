/* optimizer.h: from the ranks' gradients to new weights, by AdamW or Adafactor. Every norm and mean
 * covers a whole logical tensor, however it is sharded. */
#pragma once
#include "param/params.h"
#include "settings/settings.h"

struct optimizer;

/* The size of all gradients, or of all weights that train. */
struct norm_report {
    double norm;
    int not_finite;            /* How many tensors hold an infinity or a NaN. */
    const struct param *first; /* The first of those. */
};

struct optimizer *optimizer_create(const struct optimizer_settings *settings, struct params *params,
                                   struct grid *grid);
/* Accepts NULL. */
void optimizer_destroy(struct optimizer *optimizer);
/* Places the state, after the parameters' gradients, in an arena that will start as zeros. */
void optimizer_lay_out(struct optimizer *optimizer, struct arena *device, struct arena *pinned);

/* These only issue ops, and are collective over all ranks. */
/* These two find norms for optimizer_report: of the reduced gradients, and of the weights. */
void optimizer_measure_grads(struct optimizer *optimizer);
void optimizer_measure_weights(struct optimizer *optimizer);
/* Applies update `number`, from 1, after optimizer_measure_grads, clipping by the gradients' norm.
 * They are `loss_scale` times too large, and the norm is not. Between two updates with consecutive
 * numbers, nothing else may change the weights. */
void optimizer_update(struct optimizer *optimizer, double learning_rate, int64_t number,
                      double grad_norm, double loss_scale);

/* What was last measured, once the back end has finished. */
struct norm_report optimizer_report(const struct optimizer *optimizer);
