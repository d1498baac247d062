/* step.h: one training step. */
#pragma once
#include "engine/session.h"
#include "job/stopping.h"

struct step_result {
    /* Per target token, or query: plain, and with smoothing, z-loss and the routers' losses. */
    double loss, objective;
    struct norm_report grads;
    int64_t dropped_tokens;
    bool is_finite; /* Otherwise the weights were not updated. */
};

struct step_request {
    const struct batch *batch;
    int64_t step, update; /* Both count from 1. Steps that are not finite make no update. */
    double learning_rate;
    struct stopping *stopping; /* Or NULL. A stop between micro-batches drops the step. */

    /* Unless NULL, it is called once while the device is busy, to build the next batch. */
    void (*prefetch_batch)(void *context);
    void *context;
};

/* Finds the batch's gradient, waits for the device, and issues the update. Collective over all
 * ranks. */
status step_train(struct step_result *out, struct session *session, struct step_request request);
/* Issues the same ops and collectives in a dry run, from one wait for the device to the next: so
 * the update comes first. */
void step_dry_run(struct session *session, const struct batch *batch);
