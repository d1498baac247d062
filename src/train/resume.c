/* resume.c: takes a run up from its checkpoint, unless it would not be the same run. */
#include "train/run.h"

#include "base/auto.h"
#include "base/log.h"
#include "weights/contrastive.h"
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

/* The usual remedies would change the rows, or a pattern, which a resume refuses. */
static status refuse_older_reading(const struct run *run, const char *cause) {
    return fail(
        STATUS_BAD_INPUT,
        "%.380s\nRelease 0.1 began this run, and read some files otherwise. To resume, keep "
        "data.source, data.target and every row. For Windows-1252, set data.encoding. "
        "Otherwise name a copy with the texts as they were read: \"\" for a null, a list's "
        "first item, and as JSON Lines the cells of a TSV with their quotes. CHANGELOG.md "
        "has the rarer cases.\nOr give run.output another folder, and go on from these "
        "weights with model.from = \"%.200s\".",
        cause, run->resumed_from);
}

static status open_same_data(struct run *run) {
    const bool has_trained = run->progress.step > 0;
    const bool is_older = has_trained && run->model.is_of_release_0_1;
    const status opened =
        train_data_open(&run->data, &run->order, run->grid, run->settings, run->model.tokenizer);
    if (opened.code == STATUS_BAD_INPUT && is_older)
        return refuse_older_reading(run, opened.message);
    TRY(opened);
    const uint64_t fingerprint = mixture_fingerprint(&run->data);
    TRY(data_files_list(&run->files, run->grid, &run->data));
    AUTO(buffer_free) struct buffer edits = {0};
    if (run->files) data_files_name_edits(&edits, run->files, run->settings->run.output);
    if (has_trained && run->progress.train_fingerprint != fingerprint) {
        const status refusal =
            is_older ? refuse_older_reading(
                           run, "The training data is not what the run was trained with.")
                     : run_refuse_change(run, "data.train", "the training data");
        return fail(refusal.code, "%s%s", refusal.message, buffer_text(&edits));
    }
    if (edits.size) log_warning("the data is not what the run last read.%s", edits.bytes);
    run->progress.train_fingerprint = fingerprint;
    return OK;
}

static status check_resume(struct run *run, const struct settings *stored) {
    struct train_state *progress = &run->progress;
    train_data_keep_characters(run->settings, stored);
    TRY(run_check_origin(run, stored));
    TRY(open_same_data(run));
    run->total_steps = order_total_steps(&run->order, &run->settings->train);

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
    TRY(contrastive_consult_model(run->settings, &run->model));
    run->progress = run->saved = run->model.train_state;
    struct settings *stored;
    TRY(settings_from_toml(&stored, run->model.settings, run->resumed_from));
    const status checked = check_resume(run, stored);
    settings_free(stored);
    TRY(checked);
    TRY(model_source_apply_rates(&run->model.architecture, run->settings));
    return finetune_apply(&run->model, run->settings);
}
