/* check.c: `check` and `prepare`, which do ahead of a job what needs no GPU. */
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
static void allow_no_training(struct settings *settings) {
    const struct settings *first = settings_task(settings, 0).settings;
    if (first->data.train.count || (!first->data.validation.count && !settings->predict.input))
        return;
    log_info("There is no data.train, so this input is for eval, predict and score.");
    settings->train.steps = 0;
}

static status open_and_describe_data(struct run *run) {
    TRY(run_open_data(run));
    mixture_describe(&run->data, run->grid, true);
    return OK;
}

static status check(struct run *run, const char *ranks_text) {
    struct settings *settings = run->settings;
    int ranks = 1, model_ranks = 1;
    TRY(count_ranks(&ranks, ranks_text, run));
    TRY(window_check_settings(settings, false));
    TRY(source_open_settings(&run->source, run->grid, settings,
                             (struct source_options){.refresh = true}));
    TRY(session_model_ranks(&model_ranks, settings, &run->source.architecture, ranks));
    struct params *params = params_whole(&run->source.architecture, NULL);
    log_info("Model: %s, with %" PRId64 " parameters.", run->source.description,
             params_total(params));
    params_destroy(params);
    allow_no_training(settings);
    TRY(open_and_describe_data(run));
    const bool counts_tokens = settings->train.batch_tokens != SETTING_UNSET;
    log_info("Plan: %" PRId64 " steps of %" PRId64 " %s, on a grid of %d data x %d model.",
             run->total_steps,
             counts_tokens ? settings->train.batch_tokens : settings->train.batch_size,
             counts_tokens ? "source tokens" : "rows", ranks / model_ranks, model_ranks);
    log_info("The input is ready, and the job needs no network.");
    return OK;
}

static status prepare(struct run *run) {
    TRY(source_open_settings(&run->source, run->grid, run->settings, (struct source_options){0}));
    TRY(open_and_describe_data(run));
    mixture_keep(&run->data);
    log_info("The tokens are in %s.", run->settings->data.cache);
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

status command_prepare(struct grid *grid, int argc, char **argv) {
    const struct syntax syntax = {"prepare INPUT [key=value ...]", 1, 1, .takes_overrides = true};
    struct run run = {.grid = grid};
    TRY(input_open(&run.settings, grid, &syntax, argc, argv));
    const status result = prepare(&run);
    run_close(&run);
    input_close(run.settings);
    return result;
}
