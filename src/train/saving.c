/* saving.c: starts a run's saves, and waits for them. */
#include "train/run.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>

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
