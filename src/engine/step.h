/* step.h: one training step. */
#pragma once
#include "engine/session.h"

struct step_result {
    /* Per target token: plain, and with smoothing, z-loss and the routers' losses. */
    double loss, objective;
    struct norm_report grads;
    int64_t dropped_tokens;
    bool is_finite; /* Otherwise the weights were not updated. */
};

struct step_request {
    const struct batch *batch;
    int64_t step, update; /* Both count from 1. Steps that are not finite make no update. */
    double learning_rate;

    /* Either hook may be NULL. */
    void *context;
    status (*before_micro)(void *context); /* A failure drops the step. */
    void (*meanwhile)(void *context); /* Once, while the device is busy: time to build a batch. */
};

/* Finds the batch's gradient, waits for the device, and issues the update. Collective over all
 * ranks. */
status step_train(struct step_result *out, struct session *session, struct step_request request);
/* Issues the same ops and collectives on a counting back end, and waits for nothing. */
void step_dry_run(struct session *session, const struct batch *batch);
