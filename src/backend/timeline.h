/* timeline.h: the clocks of a dry run that calculates a step's time on a GPU. The host issues work,
 * the device does it in order, and collectives run beside it. */
#pragma once
#include "backend/backend.h"
#include "backend/cards.h"

/* What the device's time goes to. The last four are waits, or time lost beside a collective. */
enum time_kind {
    TIME_MATMULS,
    TIME_ATTENTION,
    TIME_NORMS,
    TIME_ACTIVATIONS,
    TIME_LOSS,
    TIME_OPTIMIZER,
    TIME_OTHER,
    TIME_HOST,
    TIME_OVERLAP,
    TIME_DATA_AXIS,
    TIME_MODEL_AXIS,
    TIME_KINDS
};

/* What the host asks of CUDA, cuBLAS and NCCL. */
enum call_kind {
    CALL_LAUNCH,
    CALL_PRODUCT,
    CALL_FILL,
    CALL_COPY,
    CALL_COLLECTIVE,
    CALL_GROUP,
    CALL_SYNC,
    CALL_KINDS
};

struct step_time {
    double seconds, parts[TIME_KINDS]; /* The parts add up to the seconds. */
    double calls[CALL_KINDS];
    double ops[BACKEND_OP_SLOTS], communication; /* The seconds of each, with no overlap. */
};

struct timeline {
    const struct card *card;
    double host, device, collectives; /* When each will have done all that it was given so far. */
    bool is_replaying;                /* The host then pays nothing for a call. */
    double op_seconds;                /* Of the op in hand. */
    struct step_time spent;           /* Its `seconds` are those up to the last wait. */
};

/* ---- timeline.c ---- */

/* The host makes a call. */
void timeline_call(struct timeline *timeline, enum call_kind call);
/* The host makes a call, for which the device works so long. */
void timeline_run(struct timeline *timeline, enum call_kind call, enum time_kind kind,
                  double seconds);
/* The host launches a graph, of the calls that issue(context) makes. */
void timeline_replay(struct timeline *timeline, void (*issue)(void *), void *context);
/* The device does nothing more before `moment`. */
void timeline_hold(struct timeline *timeline, double moment, enum time_kind reason);
/* The host waits for the device. */
void timeline_sync(struct timeline *timeline);
/* sum += factor * term */
void step_time_add(struct step_time *sum, double factor, const struct step_time *term);

/* ---- prices.c ---- */

/* Turns a counting back end into one whose ops advance `timeline` as the cuda back end's would. */
void backend_price_ops(struct backend *counting, struct timeline *timeline);
