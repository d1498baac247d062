/* step.h: one training step, in the order in which to call these. All are collective over all
 * ranks. Only step_conclude waits for the device, so the next batch is best built just before it.
 */
#pragma once
#include "run/session.h"

struct step_result {
    double loss, objective; /* Per target token: plain, and with smoothing and z-loss. */
    struct norm_report grads;
    bool is_finite;
};

void step_begin(struct session *session);
/* Adds one micro-batch's gradients. `step` counts from 1. */
void step_accumulate(struct session *session, const struct batch *batch, int micro, int64_t step);
/* Sums the gradients and losses over the replicas. */
void step_reduce(struct session *session);
status step_conclude(struct step_result *out, struct session *session, const struct batch *batch);
