/* contrastive.c: what goes with a contrastive objective. */
#include "settings/parts.h"

#include "base/memory.h"

bool settings_are_contrastive(const struct settings *settings) {
    return settings_task(settings, 0).settings->data.objective == OBJECTIVE_CONTRASTIVE;
}

static status refuse_own_keys(const struct settings *task) {
    static const char *const keys[] = {"data.negatives", "data.query_prompt",
                                       "data.document_prompt", "train.temperature"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (settings_is_changed(task, keys[i]))
            return settings_refuse(task, keys[i],
                                   "%s is for training an embedder.\nSet data.objective = "
                                   "\"contrastive\", or leave it out.",
                                   keys[i]);
    return OK;
}

static status refuse_other_keys(const struct settings *task) {
    static const char *const keys[] = {"data.source_prefix", "data.truncate", "data.choices",
                                       "eval.keep", "eval.breakdown"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (settings_is_changed(task, keys[i]))
            return settings_refuse(task, keys[i],
                                   "%s does not go with a contrastive objective.\nLeave it out.%s",
                                   keys[i], i ? "" : " For a prompt, set data.query_prompt.");
    const struct string_list *metrics = &task->eval.metrics;
    if (metrics->count > (string_list_has(metrics, "loss") ? 1 : 0))
        return settings_refuse(task, "eval.metrics",
                               "an embedder writes no text, so only the loss can be measured.\n"
                               "Leave eval.metrics out.");
    if (settings_is_given(task, "train.batch_tokens"))
        return settings_refuse(task, "train.batch_tokens",
                               "a contrastive loss depends on the rows in a batch, which "
                               "train.batch_tokens leaves open.\nSet train.batch_size instead: "
                               "train.accumulate bounds the memory.");
    if (task->train.batch_size != 1 || task->data.negatives.count) return OK;
    return settings_refuse(task, "train.batch_size",
                           "with one row in a batch and no data.negatives, a query has nothing to "
                           "tell apart.\nRaise train.batch_size: train.accumulate bounds the "
                           "memory.");
}

status contrastive_check(const struct settings *settings) {
    const struct settings *first = settings_task(settings, 0).settings;
    const bool is_contrastive = settings_are_contrastive(settings);
    for (size_t i = 0; i < settings_task_count(settings); i++) {
        const struct settings *task = settings_task(settings, i).settings;
        if ((task->data.objective == OBJECTIVE_CONTRASTIVE) != is_contrastive ||
            (is_contrastive && task->data.negatives.count != first->data.negatives.count))
            return settings_refuse(settings, "data.mixture",
                                   "the tasks of an embedder's mixture share its batches, so they "
                                   "must all be contrastive, with as many negatives.");
        TRY(is_contrastive ? refuse_other_keys(task) : refuse_own_keys(task));
    }
    return OK;
}
