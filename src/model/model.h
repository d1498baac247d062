/* model.h: T5's forward and backward pass over one micro-batch. Passes only issue ops, and are
 * collective over the model axis. */
#pragma once
#include "data/batch.h"
#include "param/params.h"

/* The three kinds of memory that a run lays out. */
struct arenas {
    struct arena kept;   /* On the device; starts as zeros and lasts. */
    struct arena work;   /* On the device; training and inference take turns in it. */
    struct arena pinned; /* On the host. */
};

struct training_rule {
    uint64_t dropout_key; /* Differs by seed and step. */
    double dropout, label_smoothing, z_loss;
    double loss_weight; /* One over the target tokens of the whole batch. */
};

struct model;

/* `tokens` is the room on each side. A model that does not train keeps nothing for a backward pass,
 * so its layers share their memory. */
struct model *model_create(struct params *params, struct grid *grid, struct backend *backend,
                           struct lengths tokens, bool trains);
/* Accepts NULL. */
void model_destroy(struct model *model);
void model_lay_out(struct model *model, struct arenas *arenas);
/* Uploads its constants, once its memory is real. */
void model_prepare(struct model *model);
/* Raises `workload` to what this model asks of the ops, apart from its rows. */
void model_add_workload(const struct model *model, struct workload *workload);
struct row_cost model_row_cost(const struct architecture *architecture);

/* Adds the micro-batch's gradients to the parameters'. Returns its tokens' losses, as a
 * [target tokens, LOSS_COUNT] tensor that lasts until the next pass. */
tensor model_train(struct model *model, const struct micro_batch *micro,
                   const struct training_rule *rule);
/* Returns the same losses, with no dropout and no gradients. */
tensor model_measure(struct model *model, const struct micro_batch *micro);
