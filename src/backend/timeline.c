#include "backend/timeline.h"

#include <math.h>

/* The host's time. Launches and matmuls were measured beside an H100, and the rest is assumed. */
static const double call_seconds[CALL_KINDS] = {
    [CALL_LAUNCH] = 4.2e-6,   [CALL_PRODUCT] = 10.6e-6, [CALL_FILL] = 4.2e-6, [CALL_COPY] = 4.2e-6,
    [CALL_COLLECTIVE] = 2e-6, [CALL_GROUP] = 10e-6,     [CALL_SYNC] = 10e-6};
static const double replay_seconds = 10e-6;
/* Assumed: NCCL keeps some SMs to itself while a collective runs. */
static const double slowdown_beside_collectives = 0.15;

void timeline_call(struct timeline *timeline, enum call_kind call) {
    if (!timeline->is_replaying) timeline->host += call_seconds[call];
    timeline->spent.calls[call]++;
}

void timeline_hold(struct timeline *timeline, double moment, enum time_kind reason) {
    if (moment <= timeline->device) return;
    timeline->spent.parts[reason] += moment - timeline->device;
    timeline->device = moment;
}

void timeline_run(struct timeline *timeline, enum call_kind call, enum time_kind kind,
                  double seconds) {
    timeline_call(timeline, call);
    timeline_hold(timeline, timeline->host, TIME_HOST);
    const double overlap = fmax(0, fmin(seconds, timeline->collectives - timeline->device));
    timeline_hold(timeline, timeline->device + slowdown_beside_collectives * overlap, TIME_OVERLAP);
    timeline_hold(timeline, timeline->device + seconds, kind);
    timeline->op_seconds += seconds;
}

void timeline_replay(struct timeline *timeline, void (*issue)(void *), void *context) {
    timeline->host += replay_seconds;
    timeline->is_replaying = true;
    issue(context);
    timeline->is_replaying = false;
}

void timeline_sync(struct timeline *timeline) {
    timeline->host = fmax(timeline->host, timeline->device);
    timeline_call(timeline, CALL_SYNC);
    timeline_hold(timeline, timeline->host, TIME_HOST);
    timeline->spent.seconds = timeline->host;
}

void step_time_add(struct step_time *sum, double factor, const struct step_time *term) {
    sum->seconds += factor * term->seconds;
    sum->communication += factor * term->communication;
    for (int i = 0; i < TIME_KINDS; i++) sum->parts[i] += factor * term->parts[i];
    for (int i = 0; i < CALL_KINDS; i++) sum->calls[i] += factor * term->calls[i];
    for (int i = 0; i < BACKEND_OP_SLOTS; i++) sum->ops[i] += factor * term->ops[i];
}
