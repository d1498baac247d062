/* meter.h: tells the user how training goes, and at the end where its time went. */
#pragma once
#include "engine/session.h"

struct recent_steps {
    double seconds, tokens, flops, loss;
    int64_t steps;
};

struct meter {
    const struct session *session;
    int64_t total_steps, steps; /* Of the run, and of this job. */
    double started_at, step_started_at, step_seconds;
    double evaluation_seconds, saving_seconds;
    /* A GPU is timed op by op in only a few steps, as that makes it wait. */
    double timed_seconds, timed_data_seconds, timed_communication_seconds, communicated_before;
    struct recent_steps recent; /* Since the last line of the log. */
};

void meter_start(struct meter *meter, const struct session *session, int64_t total_steps);
void meter_begin_step(struct meter *meter);
/* Counts time spent building a batch. */
void meter_add_data(struct meter *meter, double seconds);
/* Returns the step's duration. */
double meter_end_step(struct meter *meter);
/* Draws the bar or, off a terminal, logs a line every run.log_every steps. */
void meter_show(struct meter *meter, int64_t step, double loss, double seconds,
                const struct batch *batch);
void meter_summarize(const struct meter *meter);
