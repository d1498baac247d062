/* exporting.c: the model that a run leaves. */
#include "train/run.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "checkpoint/directory.h"
#include "train/model_card.h"
#include "weights/decoding.h"
#include "weights/finetune.h"
#include "weights/hf/card_file.h"
#include "weights/hf/folder.h"
#include "weights/peft/peft.h"

#include <inttypes.h>
#include <stdlib.h>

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

static status write_card(struct buffer *text, const struct run *run, bool is_adapter) {
    AUTO(buffer_free) struct buffer settings = {0};
    settings_to_toml(run->settings, &settings);
    return model_card_write(
        text, &(struct model_card){&run->model.architecture, NULL, settings.bytes, &run->progress,
                                   run->exported_step, run->settings->run.output,
                                   .is_adapter = is_adapter});
}

static status replace_card(const struct run *run, bool is_adapter) {
    AUTO_FREE char *folder = path_join(run->settings->run.output, is_adapter ? "adapter" : "model");
    AUTO(buffer_free) struct buffer text = {0};
    if (!grid_is_leader(run->grid) || !path_exists(folder)) return OK;
    TRY(write_card(&text, run, is_adapter));
    return card_file_replace(folder, &text);
}

status run_update_cards(const struct run *run) {
    if (run->model.adapter.rank) TRY(grid_agree_patiently(run->grid, replace_card(run, true)));
    return grid_agree_patiently(run->grid, replace_card(run, false));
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
static status export_best(struct run *run, struct model_source *best, char **checkpoint,
                          const char *folder) {
    bool is_best;
    const status found = checkpoint_dir_prefer_best(run->grid, checkpoint, &is_best,
                                                    run->settings->run.output, &run->progress);
    if (found.code == STATUS_BAD_INPUT && has_exported_best(run, folder)) {
        log_info("%s still holds the best weights, of step %" PRId64 ".", folder,
                 run->progress.best_step);
        run->exported_step = run->progress.best_step;
        return OK;
    }
    TRY(found);
    TRY(model_source_open_checkpoint(best, run->grid, *checkpoint));
    TRY(model_source_add_base(best, run->grid, run->settings));
    run->exported_step = best->train_state.step;
    if (best->adapter.rank) {
        TRY(export_adapter(run, best));
        TRY(grid_agree_patiently(run->grid, replace_card(run, true)));
    }
    AUTO(buffer_free) struct buffer card = {0};
    TRY(grid_agree_patiently(run->grid,
                             grid_is_leader(run->grid) ? write_card(&card, run, false) : OK));
    finetune_merge(best);
    decoding_store_in_model(best, run->settings);
    TRY(folder_export(run->grid, folder, best->weights, &best->architecture, best->tokenizer,
                      best->extras, &card, DTYPE_F32, FOLDER_SHARD_BYTES,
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
