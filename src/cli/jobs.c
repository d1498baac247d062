/* jobs.c: the commands that only hand their settings to a lower layer. */
#include "cli/commands.h"

#include "base/auto.h"
#include "diagnostics/diagnostics.h"
#include "embed/embed.h"
#include "infer/generate.h"
#include "infer/jobs.h"
#include "train/run.h"

#include <stdio.h>

static const char *weights_of(const struct invocation *call) {
    return arguments_option(&call->arguments, "--weights");
}

status command_train(const struct invocation *call) {
    return train_job(call->grid, call->settings);
}

status command_eval(const struct invocation *call) {
    AUTO(buffer_free) struct buffer scores = {0};
    const status result = eval_run(&scores, call->grid, call->settings, weights_of(call),
                                   arguments_option(&call->arguments, "--predictions"));
    if (grid_is_leader(call->grid)) fputs(buffer_text(&scores), stdout);
    return result;
}

status command_predict(const struct invocation *call) {
    return predict_run(call->grid, call->settings, weights_of(call));
}

status command_score(const struct invocation *call) {
    return score_run(call->grid, call->settings, weights_of(call));
}

status command_generate(const struct invocation *call) {
    const struct arguments *arguments = &call->arguments;
    const struct string_list texts = {arguments->words.items + 1,
                                      .count = arguments->words.count - 1};
    return generate_run(call->grid, call->settings, &texts,
                        arguments_option(arguments, "--json-input") ? GENERATE_JSON_REQUESTS
                        : arguments_option(arguments, "--json")     ? GENERATE_RECORDS
                                                                    : GENERATE_TEXTS);
}

status command_rank(const struct invocation *call) {
    AUTO(buffer_free) struct buffer scores = {0};
    TRY(rank_run(&scores, call->grid, call->settings, weights_of(call)));
    fputs(buffer_text(&scores), stdout);
    return OK;
}

status command_embed(const struct invocation *call) {
    return embed_run(call->grid, call->settings, weights_of(call));
}

/* Unless grid.model says otherwise, both axes get several ranks where there are enough. */
status command_selftest(const struct invocation *call) {
    const int ranks = grid_size(call->grid, GRID_ALL);
    if (call->settings->grid.model == SETTING_UNSET)
        call->settings->grid.model = ranks >= 4 && ranks % 2 == 0 ? 2 : 1;
    return selftest_run(call->grid, call->settings);
}
