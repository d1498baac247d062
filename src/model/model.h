/* model.h: T5's forward and backward pass over one micro-batch. Passes only issue ops, and are
 * collective over the model axis; over all ranks in training, and when parameters are sharded. Only
 * Switch layers and fp16 make them wait for the device. */
#pragma once
#include "data/batch/batch.h"
#include "param/data_parallel.h"

/* The three kinds of memory that a run lays out. */
struct arenas {
    struct arena kept;   /* On the device; starts as zeros and lasts. */
    struct arena work;   /* On the device; training and inference take turns in it. */
    struct arena pinned; /* On the host. */
};

/* The columns of a step's totals, after the sums of the tokens' losses. */
enum { TOTAL_ROUTERS = LOSS_COUNT, TOTAL_COUNT };

struct training_rule {
    uint64_t dropout_key; /* Differs by seed and step. */
    double label_smoothing, z_loss;
    double loss_scale;         /* Multiplies every gradient, to keep it within fp16's range. */
    const struct batch *batch; /* Losses are means over all of it. */
    bool is_last;              /* Of the step's micro-batches. */
    /* fp64 [1, TOTAL_COUNT], added to. Each model rank has an equal part of the routers' loss. */
    tensor totals;
};

struct model_plan {
    struct lengths tokens; /* The room on each side. */
    int64_t rows;          /* The most in a micro-batch. */
    bool trains;           /* Otherwise nothing is kept for a backward pass. */
    bool recomputes;       /* Keeps only each sublayer's input, and repeats its forward pass. */
};

struct model;

/* `grid` may be NULL for a model that is only laid out. */
struct model *model_create(struct params *params, struct grid *grid, struct backend *backend,
                           struct model_plan plan);
/* Accepts NULL. */
void model_destroy(struct model *model);
void model_lay_out(struct model *model, struct arenas *arenas);
/* Uploads its constants, once its memory is real. */
void model_prepare(struct model *model);
/* Raises `workload` to what this model asks of the ops, apart from its rows. */
void model_add_workload(const struct model *model, struct workload *workload);
/* Over all model ranks, with as much of a backward pass as it makes, and no recomputation. */
struct row_cost model_row_cost(const struct model *model);

/* Adds the micro-batch's gradients to the parameters', and its losses to the rule's totals. Returns
 * how many times a token found its expert full. */
int64_t model_train(struct model *model, const struct micro_batch *micro,
                    const struct training_rule *rule);
/* Returns the tokens' losses with no dropout, as a [target tokens, LOSS_COUNT] tensor that lasts
 * until the next pass. */
tensor model_evaluate(struct model *model, const struct micro_batch *micro);

/* In fp16, how far each feed-forward has shrunk its hidden vector, as a digit for each layer. The
 * text is empty when none has. */
enum { MODEL_SHRINKS_SIZE = 2 * 1024 + 1 };
void model_get_shrinks(const struct model *model, char text[MODEL_SHRINKS_SIZE]);
void model_set_shrinks(struct model *model, const char *text);
