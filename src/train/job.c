/* job.c: one training job from launch to exit, with each way in which it can end. */
#include "train/run.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/stop.h"
#include "checkpoint/directory.h"
#include "train/slips.h"
#include "watchdog/watchdog.h"
#include "weights/finetune.h"
#include "weights/warm_start.h"

#include <inttypes.h>
#include <stdlib.h>

static status load_onto_devices(struct run *run) {
    struct requirements requirements = {.training = run->order.bounds, .saves = true};
    TRY(evaluation_check(&run->data, run->settings));
    evaluation_add_requirements(&requirements, &run->data, run->settings);
    TRY(session_open(&run->session, run->grid, run->settings, &run->model, requirements));
    weights_close(run->model.weights); /* Or a pruned checkpoint would keep its space. */
    run->model.weights = NULL;
    if (!run->resumed_from) return OK;
    fp16_restore(&run->session.scales, run->progress.loss_scale, run->progress.hidden_shrinks);
    fp8_restore(run->session.fp8, run->progress.fp8_scales);
    return grid_agree_patiently(run->grid,
                                checkpoint_load_state(run->resumed_from, run->session.params));
}

static status prepare_to_train(struct run *run) {
    const struct train_state *progress = &run->progress;
    slips_warn_of_plan(run->settings, &run->order, &run->data, run->total_steps);
    TRY(load_onto_devices(run));
    log_info("Model: %s, with %" PRId64 " parameters.", progress->origin,
             params_total(run->session.params));
    if (!run->resumed_from) warm_start_log(&run->model, run->settings);
    finetune_log(&run->model);
    if (run->resumed_from)
        log_info("Resuming at step %" PRId64 " of %" PRId64 ", from %s.", progress->step,
                 run->total_steps, run->resumed_from);
    stopping_expect_save(&run->stopping, run->session.plan.checkpoint_bytes);
    meter_start(&run->meter, &run->session, run->total_steps);
    mixture_keep(&run->data);
    run->loader = loader_start(&run->order, run->session.training_batches,
                               (struct cursor){progress->epoch, progress->row});
    run->saved_at = clock_seconds();
    return OK;
}

static status finish(struct run *run) {
    const struct train_state *progress = &run->progress;
    if (progress->ending == ENDING_PATIENCE)
        log_info("Stopping early: %s has not improved since step %" PRId64 ".",
                 run->settings->eval.best, progress->best_step);
    TRY(stopping_agree(&run->stopping)); /* A stop leaves the last checkpoint unverified. */
    TRY(run_export(run));
    if (mixture_has_test(&run->data)) {
        if (!run->session.backend) TRY(load_onto_devices(run)); /* It had ended before this job. */
        TRY(run_test(run));
        TRY(run_update_cards(run));
    }
    TRY(run_write_state(run, "finished", train_state_ending_name(progress->ending)));
    run_write_report(run);
    meter_summarize(&run->meter);
    return OK;
}

static status stop(struct run *run) {
    const status stopped = stopping_agree(&run->stopping);
    if (run->session.backend) run->session.backend->timing = false;
    if (run->progress.step > 0) TRY(run_save(run, SAVE_AT_STOP));
    TRY(run_await_save(run));
    stopping_end(&run->stopping); /* Before another job in this folder can heed the STOP file. */
    TRY(run_write_state(run, "stopped", stop_name(stop_requested())));
    return fail(STATUS_STOPPED, "%s at step %" PRId64 ". The same command goes on from there.",
                stopped.message, run->progress.step);
}

static status train_and_record_outcome(struct run *run) {
    watchdog_on_stall(run_write_failure, run);
    status result = run_open_records(run);
    if (result.code == STATUS_OK && run->progress.ending == ENDING_NONE) result = train_loop(run);
    log_progress_end();
    if (result.code == STATUS_OK) result = finish(run);
    if (result.code == STATUS_STOPPED) result = stop(run);
    if (result.code != STATUS_OK && result.code != STATUS_STOPPED) {
        const status saved = run_await_save(run); /* Its snapshot is older than the failure. */
        if (saved.code != STATUS_OK) log_warning("%s", saved.message);
        if (grid_is_leader(run->grid)) run_write_failure(run, result);
    }
    watchdog_on_stall(NULL, NULL);
    return result;
}

/* Training is over, but a job may have been killed before it had written the model and its
 * test scores. */
static status confirm_ending(struct run *run) {
    const char *output = run->settings->run.output;
    int64_t step = 0;
    bool is_finished = state_is(output, "finished", &step) && step == run->progress.step &&
                       run_has_model(run) && run_is_tested(run);
    grid_broadcast(run->grid, &is_finished, sizeof is_finished);
    if (!is_finished) TRY(train_and_record_outcome(run));
    log_info("This run is complete at step %" PRId64 "; its model is in %s/model. To train on, "
             "raise %s.",
             run->progress.step, output,
             run->progress.ending == ENDING_PATIENCE ? "eval.patience"
                                                     : "train.steps or train.epochs");
    return OK;
}

/* The run is where its newest checkpoint is, though that may not have been opened yet. */
static status stop_while_starting(struct run *run) {
    const char *output = run->settings->run.output;
    const status stopped = stopping_agree(&run->stopping);
    stopping_end(&run->stopping);
    struct checkpoint_dir_steps steps;
    TRY(checkpoint_dir_list(run->grid, &steps, output));
    const int64_t step = steps.count ? steps.items[0] : 0;
    free(steps.items);
    const bool may_write = run->dir_lock && !state_is(output, "finished", NULL);
    const struct state state = {"stopped", step, stop_name(stop_requested()), .saved_step = step};
    TRY(ON_LEADER(run->grid, state_write(may_write ? output : NULL, state)));
    return fail(STATUS_STOPPED,
                "%s while starting. The same command goes on from step %" PRId64 ".",
                stopped.message, step);
}

static status start_and_train(struct run *run) {
    stopping_begin(&run->stopping, run->grid, run->settings->run.output,
                   run->settings->run.time_limit.seconds);
    TRY(plan_check_training(run->settings));
    settings_warn_of_slips(run->settings, USE_TO_TRAIN);
    status started = run_start(run);
    const bool has_ended = started.code == STATUS_OK && run->progress.ending != ENDING_NONE;
    if (has_ended) return confirm_ending(run);
    if (started.code == STATUS_OK) started = prepare_to_train(run);
    if (started.code == STATUS_STOPPED) return stop_while_starting(run);
    TRY(started);
    return train_and_record_outcome(run);
}

status train_job(struct grid *grid, struct settings *settings) {
    struct run run = {.grid = grid, .settings = settings};
    log_copy_begin();
    const status result = start_and_train(&run);
    log_copy_end(result.code == STATUS_OK ? NULL : result.message);
    run_close(&run);
    return result;
}
