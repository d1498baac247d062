/* start.c: takes a run's folder, and opens the model and the data that a job starts from. */
#include "train/run.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/directory.h"
#include "train/slips.h"
#include "weights/contrastive.h"
#include "weights/decoding.h"
#include "weights/hf/export_note.h"
#include "weights/kept_base.h"
#include "weights/peft/peft.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A run saves before it exports, so a model with no checkpoint beside it is the only copy. */
static status refuse_to_overwrite(const struct run *run) {
    const char *output = run->settings->run.output;
    const bool adapts = run->settings->lora.from || run->settings->lora.rank > 0;
    const bool has_adapter = adapts && folder_holds(output, "adapter/" PEFT_CONFIG_FILE);
    AUTO_FREE char *model = path_join(output, "model");
    if (!grid_is_leader(run->grid) || !(has_adapter || export_note_finds_model(model))) return OK;
    return settings_refuse(run->settings, "run.output",
                           "%s has no checkpoint to resume from, and starting over would replace "
                           "its %s/ folder, which a finished run or another program left."
                           "\nChoose another run.output, or move that folder away.",
                           output, has_adapter ? "adapter" : "model");
}

/* A run writes settings.toml first, so without that the others are not a run's either. */
static status refuse_users_files(const struct settings *settings) {
    static const char *const written[] = {"settings.toml", "metrics.jsonl", "report.html"};
    AUTO_FREE char *own = path_join(settings->run.output, written[0]);
    for (size_t i = 0; i < COUNT_OF(written) && !settings_is_run_file(own); i++)
        if (folder_holds(settings->run.output, written[i]))
            return settings_refuse(settings, "run.output",
                                   "%s holds a %s that no run wrote, and training would replace "
                                   "it.\nChoose another run.output, or rename that file.",
                                   settings->run.output, written[i]);
    return OK;
}

/* Before the data is read, since the base's run may be training and pruning. */
static status keep_base(const struct run *run) {
    const bool keeps = grid_is_leader(run->grid) && run->model.adapter.rank;
    return grid_agree_patiently(
        run->grid, keeps ? kept_base_make(run->settings->run.output, run->model.description) : OK);
}

static status begin(struct run *run) {
    TRY(grid_agree(run->grid, refuse_to_overwrite(run)));
    TRY(ON_LEADER(run->grid, refuse_users_files(run->settings)));
    TRY(model_source_open_settings(&run->model, run->grid, run->settings,
                                   (struct model_source_options){0}));
    TRY(slips_refuse_repeated_start(run->grid, run->settings, &run->model));
    TRY(keep_base(run));
    TRY(decoding_consult_model(run->settings, &run->model));
    TRY(contrastive_consult_model(run->settings, &run->model));
    TRY(session_connect(&run->session, run->grid, run->settings, &run->model.architecture));
    TRY(train_data_begin(&run->data, &run->order, &run->model, run->grid, run->settings));
    run->total_steps = order_total_steps(&run->order, &run->settings->train);
    mixture_describe(&run->data, run->grid, false);
    TRY(data_files_list(&run->files, run->grid, &run->data));
    if (run->files) data_files_warn_of_rerun(run->files, run->settings);
    struct train_state *progress = &run->progress;
    *progress = train_state_defaults();
    progress->train_fingerprint = mixture_fingerprint(&run->data);
    progress->validation_fingerprint = train_data_scoring_fingerprint(&run->data, run->settings);
    snprintf(progress->origin, sizeof progress->origin, "%s", run->model.description);
    snprintf(progress->hub_commit, sizeof progress->hub_commit, "%s", run->model.hub_commit);
    run->saved.step = -1;
    return run_note_origin(run);
}

/* A node that cannot see the leader's lease would otherwise be found out by the first save. */
static status check_folder_is_shared(const struct run *run) {
    const char *output = run->settings->run.output;
    AUTO_FREE char *name =
        run->dir_lock ? string_copy(path_name(dir_lock_lease_path(run->dir_lock))) : NULL;
    grid_broadcast_string(run->grid, &name);
    AUTO_FREE char *lease = path_join(output, name);
    const status seen =
        path_await(lease)
            ? OK
            : settings_refuse(run->settings, "run.output",
                              "%s is not the same folder for rank %d on %s as for rank 0 on %s.\n"
                              "Set run.output to a folder that all nodes share.",
                              output, grid_rank(run->grid, GRID_ALL), host_name().text,
                              grid_leaders_host(run->grid));
    return grid_agree_patiently(run->grid, seen);
}

status run_start(struct run *run) {
    const char *output = run->settings->run.output;
    run->made_folder = grid_is_leader(run->grid) && !path_exists(output);
    TRY(grid_agree_patiently(
        run->grid, grid_is_leader(run->grid) ? dir_lock_take(&run->dir_lock, output) : OK));
    run->stopping.owns_run = true;
    TRY(check_folder_is_shared(run));
    if (grid_is_leader(run->grid)) checkpoint_dir_name_unfinished(output);
    TRY(checkpoint_dir_newest(run->grid, &run->resumed_from, output));
    return run->resumed_from ? run_resume(run) : begin(run);
}

void run_close(struct run *run) {
    AUTO_FREE char *kept = path_join(run->settings->run.output, KEPT_BASE_FOLDER);
    if (run->made_folder && run->dir_lock && !run->resumed_from && !run->metrics_log)
        folder_remove(kept);
    saver_destroy(run->saver);
    stopping_end(&run->stopping);
    metrics_log_close(run->metrics_log);
    session_close(&run->session);
    order_destroy(&run->order);
    mixture_close(&run->data);
    model_source_close(&run->model);
    json_decref(run->files);
    free(run->task_rows);
    free(run->resumed_from);
    exit_hook_cancel(&run->death_notice);
    dir_lock_release(run->dir_lock);
    if (run->made_folder) rmdir(run->settings->run.output); /* A refusal leaves no empty folder. */
}
