/* jobs.c: the commands that only hand their settings to a job of src/run. */
#include "cli/commands.h"

#include "diagnostics/selftest.h"
#include "infer/predict.h"
#include "train/run.h"

#include <stdio.h>

static const char *weights_of(const struct invocation *call) {
    return arguments_option(&call->arguments, "--weights");
}

status command_train(const struct invocation *call) {
    return train_job(call->grid, call->settings);
}

status command_eval(const struct invocation *call) {
    struct buffer scores = {0};
    const status result = eval_run(&scores, call->grid, call->settings, weights_of(call));
    if (grid_is_leader(call->grid)) fputs(buffer_text(&scores), stdout);
    buffer_free(&scores);
    return result;
}

status command_predict(const struct invocation *call) {
    return predict_run(call->grid, call->settings, weights_of(call), false);
}

status command_score(const struct invocation *call) {
    return predict_run(call->grid, call->settings, weights_of(call), true);
}

status command_selftest(const struct invocation *call) {
    return selftest_run(call->grid, call->settings);
}
