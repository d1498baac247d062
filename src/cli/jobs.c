/* jobs.c: train, eval, predict and score, the commands that a queue runs. */
#include "cli/commands.h"

#include "cli/input.h"
#include "run/predict.h"
#include "run/run.h"

#include <stdio.h>

status command_train(struct grid *grid, int argc, char **argv) {
    const struct syntax syntax = {"[train] INPUT [key=value ...]", 1, 1, .takes_overrides = true};
    struct settings *settings = NULL;
    TRY(input_open(&settings, grid, &syntax, argc, argv));
    const status result = train_run(grid, settings);
    input_close(settings);
    return result;
}

#define WITH_WEIGHTS(command, weights)                                                \
    {                                                                                 \
        command " INPUT [--weights best|last|initial] [key=value ...]", 1, 1, true, { \
            { "weights", weights, false }                                             \
        }                                                                             \
    }

status command_eval(struct grid *grid, int argc, char **argv) {
    const char *weights = NULL;
    const struct syntax syntax = WITH_WEIGHTS("eval", &weights);
    struct settings *settings = NULL;
    TRY(input_open(&settings, grid, &syntax, argc, argv));
    struct buffer scores = {0};
    const status result = eval_run(&scores, grid, settings, weights);
    if (grid_is_leader(grid)) fputs(buffer_text(&scores), stdout);
    buffer_free(&scores);
    input_close(settings);
    return result;
}

static status predict_or_score(struct grid *grid, int argc, char **argv, bool scores) {
    const char *weights = NULL;
    const struct syntax syntaxes[] = {WITH_WEIGHTS("predict", &weights),
                                      WITH_WEIGHTS("score", &weights)};
    struct settings *settings = NULL;
    TRY(input_open(&settings, grid, &syntaxes[scores], argc, argv));
    const status result = predict_run(grid, settings, weights, scores);
    input_close(settings);
    return result;
}

status command_predict(struct grid *grid, int argc, char **argv) {
    return predict_or_score(grid, argc, argv, false);
}

status command_score(struct grid *grid, int argc, char **argv) {
    return predict_or_score(grid, argc, argv, true);
}
