/* check.c: finds on a login node what would stop a job, and fetches its model. */
#include "cli/commands.h"

#include "base/log.h"
#include "cli/input.h"
#include "run/run.h"
#include "run/window.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_RANKS = 1 << 20 };

static status count_ranks(int *ranks, const char *text, const struct run *run) {
    if (!text) {
        const int launched = grid_size(run->grid, GRID_ALL);
        *ranks = launched > 1 ? launched : (int)max_of(run->settings->grid.model, 1);
        return OK;
    }
    char *end;
    const long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > MOST_RANKS)
        return fail(STATUS_BAD_INPUT, "--ranks takes a whole number from 1 to %d, not \"%s\".",
                    MOST_RANKS, text);
    *ranks = (int)count;
    return OK;
}

/* A file that only evaluates or predicts names no training data. */
static status check_data(struct run *run) {
    struct settings *settings = run->settings;
    if (!settings->data.train.count &&
        (settings->data.validation.count || settings->predict.input)) {
        log_info("There is no data.train, so this input is for eval, predict and score.");
        settings->train.steps = 0;
    }
    return run_read_data(run);
}

static status check(struct run *run, const char *ranks_text) {
    const struct settings *settings = run->settings;
    int ranks = 1, model_ranks = 1;
    TRY(count_ranks(&ranks, ranks_text, run));
    TRY(window_check_settings(settings, false));
    TRY(source_open_settings(&run->source, run->grid, settings,
                             (struct source_options){.refresh = true}));
    TRY(session_model_ranks(&model_ranks, settings, &run->source.architecture, ranks));
    struct params *params = params_create(&run->source.architecture, 1, 0);
    log_info("Model: %s, with %" PRId64 " parameters.", run->source.description,
             params_total(params));
    params_destroy(params);
    TRY(check_data(run));
    log_info("Plan: %" PRId64 " steps of %" PRId64 " rows, on a grid of %d data x %d model.",
             run->total_steps, settings->train.batch_size, ranks / model_ranks, model_ranks);
    log_info("The input is ready, and the job needs no network.");
    return OK;
}

status command_check(struct grid *grid, int argc, char **argv) {
    const char *ranks = NULL;
    const struct syntax syntax = {
        "check INPUT [--ranks N] [key=value ...]", 1, 1, true, {{"ranks", &ranks, false}}};
    struct run run = {.grid = grid};
    TRY(input_open(&run.settings, grid, &syntax, argc, argv));
    const status result = check(&run, ranks);
    run_close(&run);
    input_close(run.settings);
    return result;
}
