/* resume.c: takes a run up from its checkpoint, unless it would not be the same run. */
#include "train/run.h"

#include "base/log.h"
#include "weights/decoding.h"
#include "weights/finetune.h"

#include <inttypes.h>

static void set_best_aside_if_scoring_changed(struct run *run) {
    struct train_state *progress = &run->progress;
    const uint64_t fingerprint = train_data_scoring_fingerprint(&run->data, run->settings);
    if (progress->validation_fingerprint == fingerprint) return;
    progress->validation_fingerprint = fingerprint;
    progress->evaluations_since_best = 0;
    if (progress->best_step < 0) return;
    log_info("What is evaluated has changed, so the best checkpoint, of step %" PRId64 ", is %s.",
             progress->best_step,
             fingerprint ? "scored again" : "kept, but the last will be exported");
    progress->former_best_step = progress->best_step;
    progress->best_step = -1;
}

/* An ended run goes on when it is given more steps, or more patience. */
static void reopen_if_extended(struct run *run, const struct settings *stored) {
    struct train_state *progress = &run->progress;
    const int64_t patience = run->settings->eval.patience;
    const bool is_longer = progress->ending == ENDING_PATIENCE &&
                           run->total_steps > order_total_steps(&run->order, &stored->train);
    const bool has_patience = patience == 0 || progress->evaluations_since_best < patience;
    if (progress->step < run->total_steps &&
        (progress->ending == ENDING_COMPLETE || is_longer || has_patience))
        progress->ending = run->saved.ending = ENDING_NONE; /* That alone is not worth a save. */
}

static status check_resume(struct run *run, const struct settings *stored) {
    struct train_state *progress = &run->progress;
    train_data_keep_characters(run->settings, stored);
    TRY(run_check_origin(run, stored));
    TRY(train_data_open(&run->data, &run->order, run->grid, run->settings, run->model.tokenizer));
    run->total_steps = order_total_steps(&run->order, &run->settings->train);
    const uint64_t fingerprint = mixture_fingerprint(&run->data);
    if (progress->step > 0 && progress->train_fingerprint != fingerprint)
        return run_refuse_change(run, "data.train", "the training data");
    progress->train_fingerprint = fingerprint;

    reopen_if_extended(run, stored);
    if (progress->ending != ENDING_NONE) {
        if (progress->validation_fingerprint !=
            train_data_scoring_fingerprint(&run->data, run->settings))
            log_warning("what is evaluated has changed, but that has no effect on a finished run's "
                        "model. To score its weights anew, use `t5mpi eval`.");
        log_enable(false); /* The changes have been logged. */
        const status checked = settings_check_resume(run->settings, stored, true);
        log_enable(grid_is_leader(run->grid));
        return checked;
    }
    set_best_aside_if_scoring_changed(run);
    return run_check_model_folder(run);
}

status run_resume(struct run *run) {
    TRY(model_source_open_checkpoint(&run->model, run->grid, run->resumed_from));
    TRY(decoding_consult_model(run->settings, &run->model));
    run->progress = run->saved = run->model.train_state;
    struct settings *stored;
    TRY(settings_from_toml(&stored, run->model.settings, run->resumed_from));
    const status checked = check_resume(run, stored);
    settings_free(stored);
    TRY(checked);
    TRY(model_source_apply_rates(&run->model.architecture, run->settings));
    return finetune_apply(&run->model, run->settings);
}
