/* session.h: a model on this rank's device, with all the memory that a command will need. */
#pragma once
#include "engine/plan.h"
#include "generate/scheduler.h"
#include "model/layers/fp8.h"
#include "optim/optimizer.h"

/* Under a contrastive objective, a row for each text of the global batch. */
struct batch_vectors {
    tensor values, grads; /* compute, and in training accum */
    tensor totals;        /* Outside training: fp64 [1, LOSS_COUNT], the sums of its losses. */
};

struct session {
    struct grid *grid;
    struct settings *settings;
    struct backend *backend;
    struct machine machine;
    struct plan plan;
    struct params *params;
    struct fp16_scales scales;

    struct model *train_model;
    struct batch_plan training_plan;
    struct batcher *training_batches;
    struct optimizer *optimizer;
    struct fp8_scales *fp8;     /* Or NULL. */
    tensor totals, host_totals; /* fp64 [1, TOTAL_COUNT]: the sums of a step's losses. */
    int64_t dropped_tokens;     /* By this DP rank's MoE layers, in the step in hand. */

    struct model *eval_model; /* For losses and for decoding. */
    struct batch_plan eval_plan;
    struct batcher *eval_batches;
    tensor host_losses, host_vectors;
    struct scheduler *scheduler;

    struct batch_vectors training_vectors, eval_vectors;
    struct arenas arenas;
};

/* Whether losses may follow a prefill. Under FSDP, all replicas would need as many such passes. */
static inline bool session_scores_prefills(const struct session *session) {
    return session->scheduler && session->eval_batches && !dp_is_fully_sharded(session->params);
}

/* These two are collective over all ranks. Close the session whether or not they fail. */
/* Takes a device, for a zeroed session, so that a fault of the launch is found before any data is
 * read. */
status session_connect(struct session *session, struct grid *grid, struct settings *settings,
                       const struct architecture *architecture);
/* Connects if that is still to do, plans, arranges the grid, takes memory, and loads the source's
 * weights. */
status session_open(struct session *session, struct grid *grid, struct settings *settings,
                    const struct model_source *source, struct requirements requirements);
/* Replaces the weights by others of the same model. Collective over all ranks. */
status session_load(struct session *session, struct weight_reader *weights);
/* Accepts a zeroed session. */
void session_close(struct session *session);
/* The most memory in use on this rank: its tensors on a GPU, or the whole process on the CPU. */
size_t session_peak_bytes(const struct session *session);
