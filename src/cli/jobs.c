/* jobs.c: the commands that only hand their settings to a lower layer. */
#include "cli/commands.h"

#include "base/auto.h"
#include "diagnostics/diagnostics.h"
#include "embed/embed.h"
#include "infer/generate.h"
#include "infer/jobs.h"
#include "train/run.h"

#include <stdio.h>
#include <string.h>

static const char *weights_of(const struct invocation *call) {
    return arguments_option(&call->arguments, "--weights");
}

/* In a sweep, each object starts with the name of its cell. */
static void print_scores(const struct invocation *call, const struct buffer *scores) {
    for (const char *line = buffer_text(scores), *end; (end = strchr(line, '\n')); line = end + 1) {
        if (call->cell) printf("{\"cell\": \"%s\", ", call->cell->name), line++;
        printf("%.*s\n", (int)(end - line), line);
    }
    if (call->cell) fflush(stdout);
}

status command_train(const struct invocation *call) {
    return train_job(call->grid, call->settings);
}

status command_eval(const struct invocation *call) {
    AUTO(buffer_free) struct buffer scores = {0};
    const status result = eval_run(&scores, call->grid, call->settings, weights_of(call),
                                   arguments_option(&call->arguments, "--predictions"));
    if (grid_is_leader(call->grid)) print_scores(call, &scores);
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
    print_scores(call, &scores);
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
