/* loop.c: the training loop, which is at the end of this file. */
#include "train/run.h"

#include "base/clock.h"
#include "base/log.h"
#include "optim/schedule.h"

#include <inttypes.h>

enum { MOST_SKIPPED_IN_A_ROW = 5 };

/* ---- A step ---- */

static void build_next_batch(void *context) {
    struct run *run = context;
    const double started = clock_seconds();
    run->batch = loader_next(&run->loader);
    meter_add_data(&run->meter, clock_seconds() - started);
}

/* One bad batch is passed over. Several in a row, or the last ones, mean that the run is lost. */
static status skip_or_give_up(struct run *run, const struct step_result *result) {
    const struct train_state *progress = &run->progress;
    const char *culprit = result->grads.first ? result->grads.first->name : "no tensor";
    log_warning("step %" PRId64 " is not applied: its loss is %g and its gradient's norm %g, not "
                "finite first in %s.",
                progress->step, result->loss, result->grads.norm, culprit);
    const int64_t most =
        progress->step == run->total_steps ? min_of(2, progress->step) : MOST_SKIPPED_IN_A_ROW;
    if (progress->skipped_in_a_row < most) return OK;
    TRY(run_check_weights(run));
    const bool is_fp16 = run->session.scales.is_on;
    return fail(
        STATUS_DIVERGED,
        "the loss or gradient has not been finite since step %" PRId64 "; at step %" PRId64
        ", %d tensors' gradients are not, first that of %s. None of these steps was "
        "applied.\nLower optimizer.learning_rate or set optimizer.clip_norm, and start "
        "again or resume.%s",
        progress->step - progress->skipped_in_a_row + 1, progress->step, result->grads.not_finite,
        culprit,
        is_fp16 ? " If its values are too large for fp16, set run.precision to bf16 or fp32." : "");
}

static void note_progress(struct run *run, struct cursor after_batch, bool was_applied) {
    struct train_state *progress = &run->progress;
    progress->step++;
    progress->updates += was_applied;
    progress->epoch = after_batch.epoch;
    progress->row = after_batch.row;
    progress->skipped_in_a_row = was_applied ? 0 : progress->skipped_in_a_row + 1;
    _Static_assert(sizeof progress->hidden_shrinks == FP16_MOST_BLOCKS + 1,
                   "a digit for each block");
    fp16_store(&run->session.scales, &run->model.architecture, &progress->loss_scale,
               progress->hidden_shrinks);
    _Static_assert(sizeof progress->fp8_scales == FP8_MOST_SCALES + 1,
                   "a character for each scale");
    fp8_store(run->session.fp8, progress->fp8_scales);
}

/* A stop between micro-batches drops the step, and leaves the progress as it was. */
static status take_step(struct run *run) {
    struct train_state *progress = &run->progress;
    meter_begin_step(&run->meter);
    if (!run->batch) build_next_batch(run);
    const struct batch *batch = run->batch;
    const struct cursor after_batch = run->loader.cursor;
    run_note_task_rows(run);

    const double rate =
        schedule_rate(&run->settings->optimizer, progress->step + 1, run->total_steps);
    const struct step_request request = {.batch = batch,
                                         .step = progress->step + 1,
                                         .update = progress->updates + 1,
                                         .learning_rate = rate,
                                         .stopping = &run->stopping,
                                         .prefetch_batch = build_next_batch,
                                         .context = run};
    struct step_result result;
    TRY(step_train(&result, &run->session, request));
    note_progress(run, after_batch, result.is_finite);
    TRY(run_record_step(run, &result, rate, batch));
    return result.is_finite ? OK : skip_or_give_up(run, &result);
}

/* ---- Between steps ---- */

static bool is_due(const struct run *run, struct interval interval) {
    const struct train_state *progress = &run->progress;
    if (progress->step == 0) return false;
    if (interval.steps) return progress->step % interval.steps == 0;
    if (interval.epoch) return progress->row == 0;
    bool is_time = !run->saving.is_in_flight && clock_seconds() - run->saved_at >= interval.seconds;
    grid_broadcast(run->grid, &is_time, sizeof is_time); /* Clocks differ. */
    return is_time;
}

/* This follows from the saved progress, so an evaluation that a stop cut short is still owed. */
static bool owes_evaluation(const struct run *run) {
    const struct train_state *progress = &run->progress;
    return mixture_has_validation(&run->data) && progress->evaluated_step < progress->step &&
           (progress->step >= run->total_steps || is_due(run, run->settings->eval.every));
}

static enum ending ending_of(const struct run *run, bool just_evaluated) {
    const int64_t patience = run->settings->eval.patience;
    if (run->progress.step >= run->total_steps) return ENDING_COMPLETE;
    return just_evaluated && patience > 0 && run->progress.evaluations_since_best >= patience
               ? ENDING_PATIENCE
               : ENDING_NONE;
}

/* While steps are being skipped, routine saves would only push sound checkpoints out. */
static bool owes_save(const struct run *run) {
    const struct train_state *progress = &run->progress;
    return progress->best_step == progress->step ||
           (progress->step == 0 && run->settings->checkpoint.at_start) ||
           (progress->skipped_in_a_row == 0 && is_due(run, run->settings->checkpoint.every));
}

status train_loop(struct run *run) {
    TRY(run_score_former_best(run));
    for (;;) {
        const bool evaluates = owes_evaluation(run);
        if (evaluates) TRY(run_evaluate(run));
        run->progress.ending = ending_of(run, evaluates);
        if (run->progress.ending != ENDING_NONE) return run_save(run, SAVE_AT_END);
        TRY(run_poll_save(run));
        if (owes_save(run)) TRY(run_save(run, SAVE_ROUTINE));
        TRY(take_step(run));
    }
}
