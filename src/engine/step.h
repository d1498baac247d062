/* step.h: one training step. Both functions are collective over all ranks. */
#pragma once
#include "engine/session.h"

struct step_result {
    /* Per target token: plain, and with smoothing, z-loss and the routers' losses. */
    double loss, objective;
    struct norm_report grads;
    int64_t dropped_tokens;
    bool is_finite;
};

struct step_hooks {
    void *context;
    /* Before each micro-batch; a failure drops the step. May be NULL. */
    status (*before_micro)(void *context);
    /* Once, while the device is busy: the time to build the next batch. */
    void (*meanwhile)(void *context);
};

/* Finds the gradient of a batch, which `step` numbers from 1, and waits for the device. In fp16, it
 * lowers the loss scale and repeats the batch until the gradient fits. */
status step_find_gradient(struct step_result *out, struct session *session,
                          const struct batch *batch, int64_t step, struct step_hooks hooks);
/* Applies that gradient as update number `count`, from 1. */
void step_update(struct session *session, const struct step_result *result, double learning_rate,
                 int64_t count);
