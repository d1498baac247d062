/* scoring.c: a run's evaluations, the choice of its best checkpoint, and its test. */
#include "train/run.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/log.h"
#include "checkpoint/directory.h"
#include "infer/results.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static status measure(struct evaluation *out, struct run *run, enum evaluation_kind kind,
                      int64_t step) {
    const double started = clock_seconds();
    const struct fp16_scales scales = run->session.scales; /* Training must not depend on it. */
    const status result =
        evaluation_run(out, &run->session, &run->stopping, &run->data, kind, step);
    run->session.scales = scales;
    run->meter.evaluation_seconds += clock_seconds() - started;
    return result;
}

/* Exact match, say, stays at 0 through the first evaluations, so the loss breaks a tie. */
static void compare_with_best(struct run *run, const struct evaluation *evaluation, int64_t step) {
    struct train_state *progress = &run->progress;
    const char *criterion = run->settings->eval.best;
    struct {
        double score, loss;
    } now = {evaluation_score(evaluation, criterion), evaluation_loss(evaluation, criterion)};
    grid_broadcast(run->grid, &now, sizeof now); /* All ranks must decide alike to save. */
    const bool is_better = now.score == progress->best_score     ? now.loss < progress->best_loss
                           : string_ends_with(criterion, "loss") ? now.score < progress->best_score
                                                                 : now.score > progress->best_score;
    progress->evaluations_since_best++;
    if (!isfinite(now.score) || (progress->best_step >= 0 && !is_better)) return;
    progress->best_step = step;
    progress->best_score = now.score;
    progress->best_loss = now.loss;
    progress->evaluations_since_best = 0;
}

status run_evaluate(struct run *run) {
    const int64_t step = run->progress.step;
    AUTO(evaluation_free) struct evaluation evaluation = {0};
    TRY(measure(&evaluation, run, EVALUATION_REGULAR, step));
    run->progress.evaluated_step = step;
    compare_with_best(run, &evaluation, step);
    return run_record_evaluation(run, &evaluation);
}

static status load_checkpoint(struct run *run, const char *path) {
    AUTO(model_source_close) struct model_source model = {0};
    TRY(model_source_open_checkpoint(&model, run->grid, path));
    TRY(model_source_add_base(&model, run->grid, run->settings));
    return session_load(&run->session, model.weights);
}

/* No step has been taken since the resume, so a stop that comes while the other weights are loaded
 * finds nothing to save. */
status run_score_former_best(struct run *run) {
    const int64_t step = run->progress.former_best_step;
    if (step < 0 || !mixture_has_validation(&run->data)) return OK;
    AUTO_FREE char *path = NULL;
    TRY(checkpoint_dir_find(run->grid, &path, run->settings->run.output, step));
    if (!path) {
        log_warning("the checkpoint of step %" PRId64 " is lost, so it cannot be scored again.",
                    step);
        run->progress.former_best_step = -1;
        return OK;
    }
    AUTO(evaluation_free) struct evaluation evaluation = {0};
    TRY(load_checkpoint(run, path));
    TRY(measure(&evaluation, run, EVALUATION_REPEATED, step));
    TRY(load_checkpoint(run, run->resumed_from));
    run->progress.former_best_step = -1;
    compare_with_best(run, &evaluation, step);
    AUTO_FREE char *title = string_format("Step %" PRId64 ", scored again", step);
    return run_record_scores(run, &evaluation, title);
}

/* The last checkpoint is saved by now, so the session's weights are free to be replaced. */
status run_test(struct run *run) {
    const struct train_state *progress = &run->progress;
    const char *output = run->settings->run.output;
    const int64_t step = progress->best_step < 0 ? progress->step : progress->best_step;
    AUTO_FREE char *path = checkpoint_dir_path(output, step);
    if (step != progress->step) {
        AUTO_FREE char *whole = NULL;
        TRY(checkpoint_dir_find(run->grid, &whole, output, step));
        if (!whole)
            return settings_refuse(
                run->settings, "data.test",
                "%s is lost, so data.test cannot be scored with it.\nRestore it; "
                "or finish with data.test=[], and give `t5mpi eval` those rows "
                "as data.validation.",
                path);
        TRY(load_checkpoint(run, path));
    }
    AUTO(evaluation_free) struct evaluation evaluation = {0};
    TRY(measure(&evaluation, run, EVALUATION_TEST, step));
    const struct scored_weights weights = {progress->best_step < 0 ? "last" : "best", path, step};
    results_name_inputs(&evaluation, weights);
    TRY(ON_LEADER(run->grid, results_keep(&evaluation, run->settings, weights)));
    AUTO_FREE char *title = string_format("Test of step %" PRId64, step);
    return run_record_scores(run, &evaluation, title);
}

bool run_is_tested(const struct run *run) {
    AUTO(buffer_free) struct buffer end = {0};
    metrics_log_read_end(&end, run->settings->run.output);
    for (size_t i = 0; i < run->data.count; i++) {
        const struct validation *test = &run->data.tasks[i].test;
        if (test->rows.count && !strstr(buffer_text(&end), results_fingerprint(test).text))
            return false;
    }
    return true;
}
