/* job.c: one training job from launch to exit, with each way in which it can end. */
#include "run/run.h"

#include "base/clock.h"
#include "base/log.h"
#include "grid/watchdog.h"
#include "run/state.h"

#include <inttypes.h>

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

static status finish(struct run *run) {
    const struct progress *progress = &run->progress;
    if (progress->ending == ENDING_PATIENCE)
        log_info("Stopping early: %s has not improved since step %" PRId64 ".",
                 run->settings->eval.best, progress->best_step);
    TRY(run_export(run));
    TRY(run_write_state(run, "finished", progress_ending_name(progress->ending)));
    run_write_report(run);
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
    run_write_state_alone(context, "failed", message);
}

static status train_and_record_outcome(struct run *run) {
    watchdog_on_stall(note_stall, run);
    status result = run_open_records(run);
    if (result.code == STATUS_OK && run->progress.ending == ENDING_NONE) result = run_train(run);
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
