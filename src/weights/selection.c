#include "weights/selection.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/directory.h"
#include "weights/transform/fingerprint.h"
#include "weights/warm_start.h"

#include <inttypes.h>
#include <string.h>

static status find_checkpoint(char **path, struct selection *out, const struct grid *grid,
                              const char *output, bool wants_last) {
    bool is_best = false;
    TRY(wants_last ? checkpoint_dir_newest(grid, path, output)
                   : checkpoint_dir_best(grid, path, &is_best, output));
    out->which = is_best ? "best" : "last";
    return OK;
}

static status open_checkpoint(struct selection *out, const struct grid *grid,
                              const struct settings *settings, const char *path) {
    TRY(model_source_open_checkpoint(&out->model, grid, path));
    TRY(model_source_add_base(&out->model, grid, settings));
    TRY(model_source_apply_to_checkpoint(&out->model, settings));
    out->step = out->model.train_state.step;
    log_info("Using the run's %s weights, of step %" PRId64 ": %s.", out->which, out->step, path);
    return OK;
}

/* Whoever names a trained model on the command line may forget what the input file does to it. */
static void warn_of_alterations(const struct settings *settings) {
    const struct {
        const char *key;
        bool is_used;
    } keys[] = {{"model.load_only", settings->model.load_only.count},
                {"model.load_skip", settings->model.load_skip.count},
                {"model.arrays", settings->model.arrays.names.count},
                {"lora.from", settings->lora.from}};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i].is_used && !settings_on_command_line(settings, keys[i].key))
            log_warning("%s: %s applies to %s too, so these are not its weights as they are.",
                        settings_place(settings, keys[i].key), keys[i].key, settings->model.from);
}

status selection_open(struct selection *out, const struct grid *grid,
                      const struct settings *settings, const char *asked) {
    *out = (struct selection){0};
    const bool names_a_model = settings_on_command_line(settings, "model.from");
    const char *which = asked ? asked : names_a_model ? "initial" : "best";
    const bool wants_initial = strcmp(which, "initial") == 0,
               wants_last = strcmp(which, "last") == 0;
    if (!wants_initial && !wants_last && strcmp(which, "best") != 0)
        return fail(STATUS_BAD_INPUT, "--weights is best, last or initial, not \"%s\".", which);

    AUTO_FREE char *path = NULL;
    if (!wants_initial) TRY(find_checkpoint(&path, out, grid, settings->run.output, wants_last));
    if (path) return open_checkpoint(out, grid, settings, path);
    if (asked && !wants_initial)
        return settings_refuse(settings, "run.output",
                               "%s has no checkpoint, so no %s weights. Train first, or use "
                               "--weights initial.",
                               settings->run.output, asked);
    out->which = "initial";
    TRY(model_source_open_settings(&out->model, grid, settings, (struct model_source_options){0}));
    log_info(
        "Using the initial weights, %s%s.", out->model.description,
        asked ? ""
        : names_a_model
            ? ", because the command line sets model.from. For the run's own, add --weights best"
            : ", because the run has no checkpoint");
    warm_start_log(&out->model, settings);
    if (names_a_model) warn_of_alterations(settings);
    return OK;
}

status selection_fingerprint(uint64_t *out, const struct selection *selection,
                             const struct grid *grid) {
    const struct model_source *model = &selection->model;
    TRY(fingerprint_model(out, grid, model->weights, &model->architecture, &model->tuning));
    *out ^= tokenizer_fingerprint(model->tokenizer) ^ (uint64_t)model->architecture.expert_capacity;
    return OK;
}
