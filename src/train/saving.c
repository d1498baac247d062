/* saving.c: a run's checkpoints, and the model that it leaves. */
#include "train/run.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "checkpoint/directory.h"
#include "weights/decoding.h"
#include "weights/finetune.h"
#include "weights/hf/folder.h"
#include "weights/peft/peft.h"

#include <inttypes.h>
#include <stdlib.h>

status run_check_weights(struct run *run) {
    optimizer_measure_weights(run->session.optimizer);
    TRY(grid_finish(run->grid));
    const struct norm_report weights = optimizer_report(run->session.optimizer);
    const status mine =
        !weights.not_finite
            ? OK
            : fail(STATUS_DIVERGED,
                   "at step %" PRId64 ", %s is not finite, so it is not saved.\nLower "
                   "optimizer.learning_rate, or check the model that the run started from.",
                   run->progress.step, weights.first->name);
    return grid_agree(run->grid, mine);
}

/* Training has waited for a save since `since`. */
static void note_pause(struct run *run, double since) {
    const double seconds = clock_awake_seconds() - since;
    run->meter.saving_seconds += seconds;
    run->saving.paused_seconds += seconds;
    stopping_note_pause(&run->stopping, seconds);
}

static void log_save(const struct run *run, const struct save_report *report) {
    AUTO(buffer_free) struct buffer how = {0};
    if (report->was_in_background)
        buffer_printf(&how, ", of which training waited %.2f s", run->saving.paused_seconds);
    log_info("Saved step %" PRId64 " (%s) in %.2f s%s.%s", run->saved.step,
             human_bytes((double)report->bytes).text, report->seconds, buffer_text(&how),
             report->is_verified ? "" : " The stop cut its read-back short.");
    if (report->pruning.code != STATUS_OK) log_warning("%s", report->pruning.message);
}

status run_await_save(struct run *run) {
    if (!run->saving.is_in_flight) return OK;
    run->saving.is_in_flight = false;
    const double started = clock_awake_seconds();
    struct save_report report;
    TRY(saver_finish(&report, run->saver));
    note_pause(run, started);
    if (report.is_dropped) return OK;
    run->saved = run->saving.state;
    run->saved_at = clock_seconds();
    log_save(run, &report);
    stopping_note_save(&run->stopping, report.write_seconds);
    return OK;
}

static status finish_save(struct run *run) {
    if (!run->saving.is_in_flight) return OK;
    TRY(run_await_save(run));
    return run_write_state(run, "running", NULL);
}

status run_poll_save(struct run *run) {
    return run->saving.is_in_flight && saver_is_done(run->saver) ? finish_save(run) : OK;
}

static status start_save(struct run *run, bool may_overlap) {
    const double started = clock_awake_seconds();
    const struct settings *settings = run->settings;
    if (!run->saver)
        run->saver = saver_create(
            run->grid, run->session.params,
            (struct saver_options){.output = settings->run.output,
                                   .keep = settings->checkpoint.keep,
                                   .writers_per_node = (int)settings->checkpoint.writers_per_node,
                                   .has_room_for_snapshot = run->session.plan.snapshot_bytes > 0,
                                   .resumed = run->saved});
    TRY(grid_agree(run->grid,
                   run->metrics_log ? metrics_log_mark(run->metrics_log, &run->progress) : OK));
    AUTO(buffer_free) struct buffer text = {0};
    settings_to_toml(settings, &text);
    const struct checkpoint_header header = {
        run->model.architecture, run->progress,      text.bytes,
        run->model.tokenizer,    run->model.adapter, run->model.extras};
    TRY(saver_start(run->saver, &header, may_overlap));
    run->saving = (struct saving){.is_in_flight = true, .state = run->progress};
    note_pause(run, started);
    return OK;
}

/* Later checkpoints name the best, and a user who keeps all expects each. */
static bool may_drop_save(const struct run *run) {
    const struct train_state *state = &run->saving.state;
    return run->saving.is_in_flight && state->best_step != state->step &&
           run->settings->checkpoint.keep >= 0;
}

status run_save(struct run *run, enum save_occasion occasion) {
    const struct train_state *now = &run->progress;
    const struct train_state *last = run->saving.is_in_flight ? &run->saving.state : &run->saved;
    if (now->step != last->step || now->evaluated_step != last->evaluated_step ||
        now->ending != last->ending) {
        const double started = clock_awake_seconds();
        TRY(run_check_weights(run));
        run->meter.saving_seconds += clock_awake_seconds() - started;
        if (may_drop_save(run)) saver_supersede(run->saver);
        TRY(finish_save(run));
        TRY(start_save(run, occasion == SAVE_ROUTINE));
    }
    return occasion == SAVE_ROUTINE ? run_poll_save(run) : finish_save(run);
}

bool run_has_model(const struct run *run) {
    return folder_holds(run->settings->run.output, "model/config.json");
}

static struct export_note note_of(const struct run *run, int64_t step) {
    return (struct export_note){run->progress.run_id, step, .is_runs_own = true,
                                .may_find_no_note = !run->progress.notes_exports};
}

status run_check_model_folder(const struct run *run) {
    AUTO_FREE char *folder = path_join(run->settings->run.output, "model");
    return grid_agree_patiently(
        run->grid, grid_is_leader(run->grid) ? export_note_check(note_of(run, 0), folder) : OK);
}

/* Then the run can do without its best checkpoint. */
static bool has_exported_best(const struct run *run, const char *folder) {
    struct export_note found;
    bool has = grid_is_leader(run->grid) && run_has_model(run) &&
               export_note_read(&found, folder) && found.origin == run->progress.run_id &&
               found.step == run->progress.best_step;
    grid_agree_patiently(run->grid, OK); /* The leader has read all the weights. */
    grid_broadcast(run->grid, &has, sizeof has);
    return has;
}

static status export_adapter(const struct run *run, const struct model_source *best) {
    AUTO_FREE char *folder = path_join(run->settings->run.output, "adapter");
    const struct adapter *adapter = &run->model.adapter; /* It knows where the base is now. */
    const status exported = grid_agree_patiently(
        run->grid,
        grid_is_leader(run->grid)
            ? peft_export(folder, best->weights, &best->architecture, adapter, best->tokenizer)
            : OK);
    if (exported.code == STATUS_OK)
        log_info("Wrote the adapter to %s%s.", folder,
                 adapter->base ? ""
                               : ". It names no base, since this run made its own from [model]");
    return exported;
}

/* The adapter goes first: a run that has its model/ folder counts as exported. */
static status export_best(const struct run *run, struct model_source *best, char **checkpoint,
                          const char *folder) {
    bool is_best;
    const status found = checkpoint_dir_prefer_best(run->grid, checkpoint, &is_best,
                                                    run->settings->run.output, &run->progress);
    if (found.code == STATUS_BAD_INPUT && has_exported_best(run, folder)) {
        log_info("%s still holds the best weights, of step %" PRId64 ".", folder,
                 run->progress.best_step);
        return OK;
    }
    TRY(found);
    TRY(model_source_open_checkpoint(best, run->grid, *checkpoint));
    TRY(model_source_add_base(best, run->grid, run->settings));
    if (best->adapter.rank) TRY(export_adapter(run, best));
    finetune_merge(best);
    decoding_store_in_model(best, run->settings);
    TRY(folder_export(run->grid, folder, best->weights, &best->architecture, best->tokenizer,
                      best->extras, DTYPE_F32, FOLDER_SHARD_BYTES,
                      note_of(run, best->train_state.step)));
    log_info("Wrote the %s weights, of step %" PRId64 ", to %s.", is_best ? "best" : "last",
             best->train_state.step, folder);
    return OK;
}

/* A stop or a kill at the last save left older files, and the resume has verified that save. */
static void prune_after_resume(const struct run *run) {
    if (run->saver || !grid_is_leader(run->grid)) return;
    const struct retention retention = {run->settings->checkpoint.keep, run->saved, run->saved,
                                        run->saved};
    const status pruned = checkpoint_dir_prune(run->settings->run.output, &retention);
    if (pruned.code != STATUS_OK) log_warning("%s", pruned.message);
}

status run_export(struct run *run) {
    const double started = clock_seconds();
    const char *output = run->settings->run.output;
    AUTO_FREE char *checkpoint = checkpoint_dir_path(output, run->progress.step),
                   *folder = path_join(output, "model");
    struct model_source best = {0};
    const status exported = export_best(run, &best, &checkpoint, folder);
    model_source_close(&best);
    if (exported.code == STATUS_OK) prune_after_resume(run);
    run->meter.saving_seconds += clock_seconds() - started;
    return exported;
}
