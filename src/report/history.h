/* history.h: what a report shows of one run, read from its folder. */
#pragma once
#include "report/curve.h"
#include "settings/settings.h"

#include <jansson.h>

enum train_curve { CURVE_LOSS, CURVE_RATE, CURVE_GRADIENT, CURVE_SPEED, TRAIN_CURVES };

struct scored_step {
    double step;
    json_t *scores; /* By field or, in a mixture, by "task/field". */
};

struct history {
    char *name;
    struct settings *settings; /* NULL when they cannot be read. */
    json_t *status;            /* status.json, or NULL. */

    struct curve curves[TRAIN_CURVES];
    double steps, skipped_steps, seconds, tokens, last_time;
    double *restarts; /* The first step after each. */
    size_t restart_count, restart_capacity;

    struct scored_step *evaluations;
    size_t evaluation_count, evaluation_capacity;
    struct string_list fields; /* All that the evaluations have. */

    json_t *samples; /* The first records of the newest evaluation. */
    int64_t sample_step;
};

/* Takes what there is, since a run may be young, live or killed. Free `out` either way. */
status history_read(struct history *out, const char *folder);
void history_free(struct history *history);

/* A number of a JSON object, or NAN. */
double history_number(const json_t *object, const char *key);
/* True when `value` is a number and beats `other`, which may be NAN. */
bool history_is_better(const char *field, double value, double other);
/* As eval.best counts it: in a mixture, a field without its task is the tasks' mean. Or NAN. */
double history_score(const struct scored_step *evaluation, const char *field);
/* The earliest evaluation with the best value of `field`, or NULL. */
const struct scored_step *history_best(const struct history *history, const char *field);
/* The field by which the run chooses its best checkpoint. */
const char *history_criterion(const struct history *history);
