/* check_report.h: what `check` says of its plan. */
#pragma once
#include "cli/commands.h"
#include "engine/plan.h"

struct findings {
    struct problem problem;
    struct plan plan;
    int64_t parameters, trainable, train_rows, steps;
    int64_t validation_bytes, predicted_bytes; /* Of host memory, on each rank. */
    const struct arguments *arguments;         /* The job gets the same input and overrides. */
    const struct invocation *call;             /* For its cell of a sweep. */
    const char *streaming_command; /* If reading predict.input is the input's main job. */
    struct string_list warnings;
};

void check_log_device(const struct findings *findings);
/* For a plan that fits. */
void check_log_plan(const struct findings *findings);
void check_print_json(const struct findings *findings);
