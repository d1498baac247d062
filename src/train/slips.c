#include "train/slips.h"

#include "base/log.h"
#include "weights/trained.h"

#include <inttypes.h>
#include <string.h>

enum { COMPARED_ROWS = 100 };

static status refuse_repeated_start(const struct settings *settings,
                                    const struct model_source *model) {
    struct settings *trained = trained_settings(model);
    const char *key = trained ? settings_repeated_warm_start(settings, trained) : NULL;
    settings_free(trained);
    if (!key) return OK;
    return settings_refuse(settings, key,
                           "%s already started the run that made %s. To apply it again would undo "
                           "what that run learnt.\nTake it out of the input. If you do mean it, "
                           "give it on the command line.",
                           key, settings->model.from);
}

status slips_refuse_repeated_start(const struct grid *grid, const struct settings *settings,
                                   const struct model_source *model) {
    return ON_LEADER(grid, settings->model.from ? refuse_repeated_start(settings, model) : OK);
}

/* Columns of different names may hold the same texts. */
static bool only_copies(const struct task *task) {
    if (!task->cache || task->objective.count || !strcmp(task->data->source, task->data->target))
        return false;
    const int64_t stride = divide_up(task->rows, COMPARED_ROWS);
    for (int64_t i = 0; i < task->rows; i += stride) {
        const struct example row = cache_row(task->cache, i);
        if (row.source_length != row.target_length ||
            memcmp(row.source, row.target, (size_t)row.source_length * sizeof *row.source) != 0)
            return false;
    }
    return task->rows > 1;
}

static void warn_of_patience(const struct settings *settings, struct order *order,
                             int64_t total_steps) {
    const int64_t every = settings->eval.every.steps, patience = settings->eval.patience;
    struct train_settings enough = settings->train;
    enough.steps = SETTING_UNSET;
    enough.epochs = (double)patience + 1;
    /* Counting the steps of packed epochs takes a pass over the rows. */
    if (!patience || (!every && settings->train.batch_tokens != SETTING_UNSET)) return;
    const double earliest =
        every ? (double)every * enough.epochs : (double)order_total_steps(order, &enough);
    if (earliest >= (double)total_steps)
        log_warning("%s: eval.patience has no effect, because it could not end the run before step "
                    "%.0f, and there are %" PRId64 ". Lower it, or eval.every.",
                    settings_place(settings, "eval.patience"), earliest, total_steps);
}

void slips_warn_of_plan(const struct settings *settings, struct order *order,
                        const struct mixture *data, int64_t total_steps) {
    if (total_steps == 0) return;
    if (settings->optimizer.warmup_steps >= total_steps)
        log_warning("%s: optimizer.warmup_steps = %" PRId64 ", but the run has only %" PRId64
                    " steps, so it ends in its warm-up.",
                    settings_place(settings, "optimizer.warmup_steps"),
                    settings->optimizer.warmup_steps, total_steps);
    if (mixture_has_validation(data)) warn_of_patience(settings, order, total_steps);
    for (const struct task *task = data->tasks; task < data->tasks + data->count; task++)
        if (only_copies(task))
            log_warning("%s: data.source and data.target give the same text in every row that was "
                        "compared, so the model need only copy it.",
                        settings_place(task->data, "data.source"));
}
