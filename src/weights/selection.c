#include "weights/selection.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "checkpoint/directory.h"
#include "weights/hf/export_note.h"
#include "weights/trained.h"
#include "weights/transform/fingerprint.h"
#include "weights/warm_start.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* The step of an export that is as t5mpi wrote it, or else 0. */
static int64_t exported_step(const struct grid *grid, const char *folder) {
    struct export_note note;
    int64_t step = grid_is_leader(grid) && export_note_read(&note, folder) ? note.step : 0;
    grid_agree_patiently(grid, OK); /* The leader has read all the weights. */
    grid_broadcast(grid, &step, sizeof step);
    return step;
}

static bool leader_finds(const struct grid *grid, const char *folder, const char *name) {
    bool exists = folder_holds(folder, name);
    grid_broadcast(grid, &exists, sizeof exists);
    return exists;
}

/* ---- The run's own weights. These leave `which` unset if it has none ---- */

static status open_export(struct selection *out, const struct grid *grid,
                          const struct settings *settings, const char *folder) {
    TRY(model_source_open(&out->model, grid, folder));
    TRY(model_source_apply_rates(&out->model.architecture, settings));
    out->which = "best";
    log_info("Using the run's exported weights, since it has no checkpoint of them: %s.", folder);
    return OK;
}

static status open_checkpoint(struct selection *out, const struct grid *grid,
                              const struct settings *settings, const char *path,
                              const char *which) {
    TRY(model_source_open_checkpoint(&out->model, grid, path));
    TRY(model_source_add_base(&out->model, grid, settings));
    TRY(model_source_apply_to_checkpoint(&out->model, settings));
    out->which = which;
    out->step = out->model.train_state.step;
    log_info("Using the run's %s weights, of step %" PRId64 ": %s.", out->which, out->step, path);
    return OK;
}

static status open_step(struct selection *out, const struct grid *grid,
                        const struct settings *settings, const char *digits) {
    AUTO_FREE char *path = NULL;
    TRY(checkpoint_dir_find(grid, &path, settings->run.output, strtoll(digits, NULL, 10)));
    if (path) return open_checkpoint(out, grid, settings, path, "chosen");
    return settings_refuse(
        settings, "run.output",
        "%s has no whole checkpoint of step %s. `t5mpi inspect` lists its steps, "
        "and checkpoint.keep says how many stay.",
        settings->run.output, digits);
}

static status open_trained(struct selection *out, const struct grid *grid,
                           const struct settings *settings, bool wants_last) {
    const char *output = settings->run.output;
    AUTO_FREE char *path = NULL, *folder = path_join(output, "model");
    const bool has_export = !wants_last && leader_finds(grid, folder, "config.json");
    TRY(checkpoint_dir_newest(grid, &path, output));
    if (!path) return has_export ? open_export(out, grid, settings, folder) : OK;

    bool is_best = false;
    if (!wants_last) {
        struct train_state newest;
        TRY(grid_agree(grid, checkpoint_read_train_state(&newest, path)));
        const status found = checkpoint_dir_prefer_best(grid, &path, &is_best, output, &newest);
        if (found.code == STATUS_BAD_INPUT && has_export &&
            exported_step(grid, folder) == newest.best_step)
            return open_export(out, grid, settings, folder);
        TRY(found);
    }
    return open_checkpoint(out, grid, settings, path, is_best ? "best" : "last");
}

/* ---- [model] ---- */

/* A warm start makes the model that training starts from, which only --weights initial asks for.
 * Any other command would measure random tensors in place of those that model.from has. */
static void drop_warm_start(struct settings *settings, bool wants_initial) {
    const bool is_named = settings_on_command_line(settings, "model.from");
    if (!settings->model.from || (wants_initial && !is_named)) return;
    const bool loads_part = settings->model.load_only.count || settings->model.load_skip.count;
    AUTO(buffer_free) struct buffer dropped = {0};
    settings_drop_warm_start(settings, &dropped, loads_part, !warm_start_loads_embedding(settings));
    if (dropped.size)
        log_info("%s is taken as it is, without what only starts a training: %s.",
                 settings->model.from, dropped.bytes);
}

static bool is_inside(const char *path, const char *folder) {
    AUTO_FREE char *inner = path_absolute(path), *outer = path_absolute(folder);
    AUTO_FREE char *start = path_join(outer, ""), *whole = path_join(inner, "");
    return string_starts_with(whole, start);
}

static void note_doubt(struct selection *out, const struct settings *settings) {
    const char *output = settings->run.output, *model = out->model.description;
    AUTO_FREE char *folder = path_absolute(output);
    if (!settings_on_command_line(settings, "model.from")) {
        if (settings_name_training(settings) || settings->model.preset)
            snprintf(out->doubt, sizeof out->doubt,
                     "these are the untrained, initial weights, %.300s, because %.400s %s.\nFor a "
                     "trained model, give the run.output that its training had. If you mean these, "
                     "add --weights initial.",
                     model, folder,
                     path_exists(output) ? "has no checkpoint and no model/" : "does not exist");
    } else if ((folder_holds(output, "checkpoints") || folder_holds(output, "model")) &&
               !is_inside(settings->model.from, output)) {
        snprintf(out->doubt, sizeof out->doubt,
                 "these are the weights of %.300s, and not those that were trained in %.400s, "
                 "because the command line sets model.from.\nFor the run's own, add --weights "
                 "best. If you mean these, add --weights initial.",
                 model, folder);
    }
}

static status open_described(struct selection *out, const struct grid *grid,
                             struct settings *settings, bool wants_initial) {
    const bool is_named =
        settings_on_command_line(settings, "model.from") ||
        (settings->model.from && !wants_initial && !settings_name_training(settings));
    drop_warm_start(settings, wants_initial);
    TRY(model_source_open_settings(&out->model, grid, settings, (struct model_source_options){0}));
    out->which = is_named ? "named" : "initial";
    if (is_named && out->model.settings) out->step = out->model.train_state.step;
    log_info("Using the %s weights, %s.", out->which, out->model.description);
    warm_start_log(&out->model, settings);
    if (!wants_initial) note_doubt(out, settings);
    selection_warn(out);
    return OK;
}

status selection_open(struct selection *out, const struct grid *grid, struct settings *settings,
                      const char *asked, enum settings_use use) {
    *out = (struct selection){0};
    const bool wants_initial = asked && strcmp(asked, "initial") == 0,
               wants_last = asked && strcmp(asked, "last") == 0;
    const bool wants_step = asked && *asked && !asked[strspn(asked, "0123456789")];
    if (asked && !wants_step && !wants_initial && !wants_last && strcmp(asked, "best") != 0)
        return fail(STATUS_BAD_INPUT, "--weights is best, last, initial or a step, not \"%s\".",
                    asked);

    const bool wants_trained =
        asked ? !wants_initial : !settings_on_command_line(settings, "model.from");
    if (wants_trained)
        TRY(wants_step ? open_step(out, grid, settings, asked)
                       : open_trained(out, grid, settings, wants_last));
    const bool is_runs_own = out->which != NULL;
    if (!is_runs_own && wants_trained && asked)
        return settings_refuse(settings, "run.output",
                               "%s has no checkpoint, so no %s weights. Train first, or use "
                               "--weights initial.",
                               settings->run.output, asked);
    if (!is_runs_own) TRY(open_described(out, grid, settings, wants_initial));
    const bool evaluates_text = use == USE_TO_EVALUATE && !settings_are_contrastive(settings);
    if (evaluates_text || use == USE_TO_PREDICT || use == USE_TO_SCORE)
        TRY(model_source_require_decoder(&out->model));
    /* Learning an export's step takes a pass over its files, and only an evaluation names it. */
    if (use == USE_TO_EVALUATE && !out->model.settings && strcmp(out->which, "initial") != 0)
        out->step = exported_step(grid, out->model.description);
    if (is_runs_own && !asked && out->model.settings && out->step == 0 &&
        settings->train.steps != 0)
        snprintf(
            out->doubt, sizeof out->doubt,
            "these are the untrained weights of step 0, because %.400s has no later checkpoint.",
            settings->run.output);
    struct settings *trained = trained_settings(&out->model);
    if (trained && strcmp(out->which, "initial") != 0)
        settings_warn_of_drift(settings, trained, use, is_runs_own);
    settings_free(trained);
    return OK;
}

void selection_warn(const struct selection *selection) {
    if (selection->doubt[0]) log_warning("%s", selection->doubt);
}

status selection_fingerprint(uint64_t *out, const struct selection *selection,
                             const struct grid *grid) {
    const struct model_source *model = &selection->model;
    TRY(fingerprint_model(out, grid, model->weights, &model->architecture, &model->tuning));
    *out ^= tokenizer_fingerprint(model->tokenizer) ^ (uint64_t)model->architecture.expert_capacity;
    *out ^= (uint64_t)model->architecture.local_radius << 21 ^
            (uint64_t)model->architecture.global_block_size << 42;
    return OK;
}
