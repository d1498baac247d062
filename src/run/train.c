/* train.c: the training loop. */
#include "run/run.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "grid/watchdog.h"
#include "optim/schedule.h"
#include "report/report.h"
#include "run/state.h"
#include "run/step.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SKIPPED_IN_A_ROW = 5 };

static void build_next_batch(void *context) {
    struct run *run = context;
    const double started = clock_seconds();
    const int64_t count = order_next_batch(&run->order, &run->after_batch);
    run->batch = batcher_build(run->session.training_batches, run->order.rows, count);
    meter_add_data(&run->meter, clock_seconds() - started);
}

/* Call it before the next batch is made. */
static void note_task_rows(struct run *run) {
    const struct task_list *tasks = &run->settings->data.mixture;
    buffer_clear(&run->task_rows);
    for (size_t i = 0; i < tasks->count; i++)
        buffer_printf(&run->task_rows, "%s\"%s\": %" PRId64 "%s", i ? ", " : "{",
                      tasks->items[i].name, run->order.task_rows[i],
                      i + 1 < tasks->count ? "" : "}");
}

static status record_step(struct run *run, const struct step_result *result, double rate,
                          const struct batch *batch) {
    const struct settings *settings = run->settings;
    const double seconds = meter_end_step(&run->meter);
    meter_show(&run->meter, run->progress.step, result->loss, seconds, batch);
    struct field fields[15] = {
        {"event", FIELD_TEXT, .text = "train"},
        {"step", FIELD_INTEGER, .integer = run->progress.step},
        {"loss", FIELD_REAL, .real = result->loss},
        {"grad_norm", FIELD_REAL, .real = result->grads.norm},
        {"learning_rate", FIELD_REAL, .real = rate},
        {"rows", FIELD_INTEGER, .integer = batch->rows},
        {"source_tokens", FIELD_INTEGER, .integer = batch->source_tokens},
        {"target_tokens", FIELD_INTEGER, .integer = batch->target_tokens},
        {"seconds", FIELD_REAL, .real = round(seconds * 1e6) / 1e6},
    };
    size_t count = 9;
    const bool has_experts = run->source.architecture.experts > 0;
    if (settings->train.label_smoothing > 0 || settings->train.z_loss > 0 || has_experts)
        fields[count++] = (struct field){"objective", FIELD_REAL, .real = result->objective};
    if (has_experts)
        fields[count++] =
            (struct field){"dropped_tokens", FIELD_INTEGER, .integer = result->dropped_tokens};
    if (run->session.backend->compute == DTYPE_F16)
        fields[count++] = (struct field){"loss_scale", FIELD_REAL, .real = run->session.loss_scale};
    if (run->task_rows.size)
        fields[count++] = (struct field){"task_rows", FIELD_JSON, .text = run->task_rows.bytes};
    if (!result->is_finite) fields[count++] = (struct field){"skipped", FIELD_BOOL, .integer = 1};
    if (run->resumed_from && run->meter.steps == 1)
        fields[count++] = (struct field){"resumed", FIELD_BOOL, .integer = 1};
    return grid_agree(run->grid, run->journal ? journal_add(run->journal, fields, count) : OK);
}

/* One bad batch is passed over. Several in a row, or the last ones, mean that the run is lost. */
static status skip_or_give_up(struct run *run, const struct step_result *result) {
    const struct progress *progress = &run->progress;
    const char *culprit = result->grads.first ? result->grads.first->name : "no tensor";
    log_warning("step %" PRId64 " is not applied: its loss is %g and its gradient's norm %g, not "
                "finite first in %s.",
                progress->step, result->loss, result->grads.norm, culprit);
    const int64_t most =
        progress->step == run->total_steps ? min_of(2, progress->step) : MOST_SKIPPED_IN_A_ROW;
    if (progress->skipped_in_a_row < most) return OK;
    TRY(run_check_weights(run));
    const bool is_fp16 = run->session.backend->compute == DTYPE_F16;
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

static status heed_stop(void *context) {
    return stopping_check(&((struct run *)context)->stopping);
}

static void note_fp16_scales(struct run *run) {
    _Static_assert(sizeof run->progress.hidden_shrinks == MODEL_SHRINKS_SIZE, "one for each layer");
    if (run->session.backend->compute != DTYPE_F16) return;
    run->progress.loss_scale = run->session.loss_scale;
    model_get_shrinks(run->session.trainer, run->progress.hidden_shrinks);
}

/* A stop between micro-batches drops the step, and leaves the progress as it was. */
static status take_step(struct run *run) {
    struct session *session = &run->session;
    struct progress *progress = &run->progress;
    meter_begin_step(&run->meter);
    if (!run->batch) build_next_batch(run);
    const struct batch *batch = run->batch;
    const struct cursor after_batch = run->after_batch;
    note_task_rows(run);

    struct step_result result;
    TRY(step_find_gradient(&result, session, batch, progress->step + 1,
                           (struct step_hooks){run, heed_stop, build_next_batch}));

    const double rate = schedule_rate(run->settings, ++progress->step, run->total_steps);
    if (result.is_finite) step_update(session, &result, rate, ++progress->updates);
    note_fp16_scales(run);
    progress->skipped_in_a_row = result.is_finite ? 0 : progress->skipped_in_a_row + 1;
    progress->epoch = after_batch.epoch;
    progress->row = after_batch.row;
    TRY(record_step(run, &result, rate, batch));
    return result.is_finite ? OK : skip_or_give_up(run, &result);
}

static bool is_due(const struct run *run, struct interval interval) {
    const struct progress *progress = &run->progress;
    if (progress->step == 0) return false;
    if (interval.steps) return progress->step % interval.steps == 0;
    if (interval.epoch) return progress->row == 0;
    bool is_time = clock_seconds() - run->saved_at >= interval.seconds;
    grid_broadcast(run->grid, &is_time, sizeof is_time); /* Clocks differ. */
    return is_time;
}

/* This follows from the saved progress, so an evaluation that a stop cut short is still owed. */
static bool owes_evaluation(const struct run *run) {
    const struct progress *progress = &run->progress;
    return mixture_has_validation(&run->data) && progress->evaluated_step < progress->step &&
           (progress->step >= run->total_steps || is_due(run, run->settings->eval.every));
}

static void rank_score(struct run *run, double score) {
    struct progress *progress = &run->progress;
    grid_broadcast(run->grid, &score, sizeof score); /* All ranks must decide alike to save. */
    const bool lower_is_better = string_ends_with(run->settings->eval.best, "loss");
    const bool is_better =
        lower_is_better ? score < progress->best_score : score > progress->best_score;
    progress->evaluated_step = progress->step;
    progress->evaluations_since_best++;
    if (isfinite(score) && (progress->best_step < 0 || is_better)) {
        progress->best_step = progress->step;
        progress->best_score = score;
        progress->evaluations_since_best = 0;
    }
}

static status record_evaluation(const struct run *run, const struct evaluation *evaluation) {
    char name[32];
    snprintf(name, sizeof name, "step-%08" PRId64, run->progress.step);
    TRY(evaluation_save(evaluation, run->settings->run.output, name));
    if (evaluation->samples.size)
        journal_add_text(run->journal, "eval/predictions", run->progress.step,
                         evaluation->samples.bytes);
    for (size_t i = 0; i < evaluation->task_count; i++)
        TRY(journal_add(run->journal, evaluation->tasks[i].fields, evaluation->tasks[i].count));
    return OK;
}

static status evaluate(struct run *run) {
    const double started = clock_seconds();
    model_set_shrinks(run->session.reader, run->progress.hidden_shrinks);
    struct evaluation evaluation;
    status result =
        evaluation_run(&evaluation, &run->session, &run->stopping, &run->data, run->progress.step);
    if (result.code == STATUS_OK) {
        rank_score(run, evaluation_score(&evaluation, run->settings->eval.best));
        char title[64];
        snprintf(title, sizeof title, "Evaluation at step %" PRId64 "%s", run->progress.step,
                 run->progress.best_step == run->progress.step ? " (best)" : "");
        evaluation_log(&evaluation, title);
        result = grid_agree(run->grid, run->journal ? record_evaluation(run, &evaluation) : OK);
    }
    evaluation_free(&evaluation);
    run->meter.evaluation_seconds += clock_seconds() - started;
    return result;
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
    const struct progress *progress = &run->progress;
    return progress->ending != ENDING_NONE || progress->best_step == progress->step ||
           (progress->step == 0 && run->settings->checkpoint.at_start) ||
           (progress->skipped_in_a_row == 0 && is_due(run, run->settings->checkpoint.every));
}

static status train_to_the_end(struct run *run) {
    for (;;) {
        const bool evaluates = owes_evaluation(run);
        if (evaluates) TRY(evaluate(run));
        run->progress.ending = ending_of(run, evaluates);
        if (owes_save(run)) TRY(run_save_if_changed(run));
        if (run->progress.ending != ENDING_NONE) return OK;
        TRY(take_step(run));
    }
}

static status load_onto_devices(struct run *run) {
    struct demand demand = {.training = run->order.bounds, .saves = true};
    evaluation_add_demand(&demand, &run->data);
    TRY(session_open(&run->session, run->grid, run->settings, &run->source, demand));
    weights_close(run->source.weights); /* Or a pruned checkpoint would keep its space. */
    run->source.weights = NULL;
    if (!run->resumed_from) return OK;
    if (run->session.backend->compute == DTYPE_F16 && run->progress.loss_scale >= 1)
        run->session.loss_scale = run->progress.loss_scale;
    if (run->session.trainer) model_set_shrinks(run->session.trainer, run->progress.hidden_shrinks);
    return grid_agree_patiently(run->grid,
                                checkpoint_load_state(run->resumed_from, run->session.params));
}

static status prepare_to_train(struct run *run) {
    const struct progress *progress = &run->progress;
    TRY(load_onto_devices(run));
    log_info("Model: %s, with %" PRId64 " parameters.", progress->origin,
             params_total(run->session.params));
    run_log_tensors(run);
    if (run->resumed_from)
        log_info("Resuming at step %" PRId64 " of %" PRId64 ", from %s.", progress->step,
                 run->total_steps, run->resumed_from);
    stopping_begin(&run->stopping, run->grid, run->settings, run->session.plan.checkpoint_bytes,
                   true);
    meter_start(&run->meter, &run->session, run->total_steps);
    mixture_keep(&run->data);
    run->after_batch = (struct cursor){progress->epoch, progress->row};
    run->saved_at = clock_seconds();
    return OK;
}

static status open_history(struct run *run) {
    TRY(run_write_settings(run));
    TRY(run_write_state(run, "running", NULL));
    const char *output = run->settings->run.output;
    return grid_agree(run->grid, grid_is_leader(run->grid)
                                     ? journal_open(&run->journal, output, &run->progress)
                                     : OK);
}

/* The weights are safe by now, so a report that cannot be written fails nothing. */
static void write_report(const struct run *run) {
    char *path = path_join(run->settings->run.output, "report.html");
    const struct string_list runs = {.items = &run->settings->run.output, .count = 1};
    const status written = grid_is_leader(run->grid) ? report_write(path, &runs) : OK;
    if (written.code != STATUS_OK) log_warning("%s", written.message);
    free(path);
}

static status finish(struct run *run) {
    const struct progress *progress = &run->progress;
    if (progress->ending == ENDING_PATIENCE)
        log_info("Stopping early: %s has not improved since step %" PRId64 ".",
                 run->settings->eval.best, progress->best_step);
    TRY(run_export(run));
    TRY(run_write_state(run, "finished", progress_ending_name(progress->ending)));
    write_report(run);
    meter_summarize(&run->meter);
    return OK;
}

static status stop(struct run *run, status stopped) {
    run->session.backend->timing = false;
    if (run->progress.step > 0) TRY(run_save_if_changed(run));
    stopping_end(&run->stopping); /* Before another job in this folder can heed the STOP file. */
    TRY(run_write_state(run, "stopped", stopping_reason(&run->stopping)));
    return fail(STATUS_STOPPED, "%s at step %" PRId64 ". The same command goes on from there.",
                stopped.message, run->progress.step);
}

static void note_stall(void *context, const char *message) {
    const struct run *run = context;
    state_write(run->settings->run.output,
                (struct state){"failed", run->progress.step, message, max_of(run->saved.step, 0)});
}

static status train_and_record_outcome(struct run *run) {
    watchdog_on_stall(note_stall, run);
    status result = open_history(run);
    if (result.code == STATUS_OK && run->progress.ending == ENDING_NONE)
        result = train_to_the_end(run);
    log_progress_end();
    if (result.code == STATUS_OK) result = finish(run);
    if (result.code == STATUS_STOPPED) result = stop(run, result);
    if (result.code != STATUS_OK && result.code != STATUS_STOPPED)
        run_write_state(run, "failed", result.message);
    watchdog_on_stall(NULL, NULL);
    return result;
}

/* Training is over, but a job may have been killed before it had written the model. */
static status confirm_ending(struct run *run) {
    const char *output = run->settings->run.output;
    int64_t step = 0;
    bool is_finished =
        state_is(output, "finished", &step) && step == run->progress.step && run_has_model(run);
    grid_broadcast(run->grid, &is_finished, sizeof is_finished);
    if (!is_finished) TRY(train_and_record_outcome(run));
    log_info("This run is complete at step %" PRId64 "; its model is in %s/model. To train on, "
             "raise %s.",
             run->progress.step, output,
             run->progress.ending == ENDING_PATIENCE ? "eval.patience"
                                                     : "train.steps or train.epochs");
    return OK;
}

static status start_and_train(struct run *run) {
    stopping_set_deadline(run->settings);
    const status started = run_start(run);
    if (started.code == STATUS_STOPPED)
        TRY(run_write_state(run, "stopped", stopping_why_due(run->grid)));
    TRY(started);
    if (run->progress.ending != ENDING_NONE) return confirm_ending(run);
    TRY(prepare_to_train(run));
    return train_and_record_outcome(run);
}

status train_run(struct grid *grid, struct settings *settings) {
    struct run run = {.grid = grid, .settings = settings};
    const status result = start_and_train(&run);
    run_close(&run);
    return result;
}
