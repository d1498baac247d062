/* eval.c: one evaluation, outside training. */
#include "infer/jobs.h"

#include "base/log.h"
#include "base/stop.h"
#include "infer/eval_file.h"
#include "infer/results.h"
#include "job/state.h"
#include "weights/contrastive.h"
#include "weights/decoding.h"
#include "weights/selection.h"

#include <stdio.h>

struct job {
    struct grid *grid;
    struct settings *settings;
    struct selection selection;
    struct mixture data;
    struct session session;
    struct stopping stopping;
    struct evaluation evaluation;
    bool tests;
};

static bool names_validation(const struct settings *settings) {
    for (size_t i = 0; i < settings_task_count(settings); i++)
        if (settings_name_validation(&settings_task(settings, i).settings->data)) return true;
    return false;
}

static status prepare(struct job *job, const char *weights) {
    const struct settings *settings = job->settings;
    settings_warn_of_slips(settings, USE_TO_EVALUATE);
    TRY(selection_open(&job->selection, job->grid, job->settings, weights, USE_TO_EVALUATE));
    TRY(decoding_consult_model(job->settings, &job->selection.model));
    TRY(contrastive_consult_model(job->settings, &job->selection.model));
    TRY(mixture_open(&job->data, job->grid, &settings->data, &settings->eval,
                     job->selection.model.tokenizer, false));
    if (job->tests) TRY(mixture_read_tests(&job->data, job->grid));
    mixture_fit_decoding(&job->data, job->selection.model.tokenizer);
    mixture_describe(&job->data, job->grid, false);
    struct requirements requirements = {0};
    TRY(evaluation_check(&job->data, settings));
    evaluation_add_requirements(&requirements, &job->data, settings);
    return session_open(&job->session, job->grid, job->settings, &job->selection.model,
                        requirements);
}

/* The scores are printed too, so a folder that cannot be written only warns. */
static void keep_results(struct buffer *result, struct job *job) {
    const struct selection *selection = &job->selection;
    const struct scored_weights weights = {selection->which, selection->model.description,
                                           selection->step};
    results_name_inputs(&job->evaluation, weights);
    const status kept =
        grid_is_leader(job->grid) ? results_keep(&job->evaluation, job->settings, weights) : OK;
    if (kept.code != STATUS_OK) log_warning("%s", kept.message);
    for (size_t i = 0; i < job->evaluation.task_count; i++)
        records_append(result, RECORDS_JSONL, job->evaluation.tasks[i].fields,
                       job->evaluation.tasks[i].count);
}

/* The texts are never tokenized for a model, so bytes serve. */
static status evaluate_file(struct buffer *result, struct job *job, const char *path) {
    struct model_source *none = &job->selection.model;
    job->selection.which = "file";
    snprintf(none->description, sizeof none->description, "%s", path);
    TRY(tokenizer_open(&none->tokenizer, "bytes"));
    TRY(eval_file(&job->evaluation, &job->data, job->grid, job->settings, none->tokenizer, path));
    keep_results(result, job);
    return OK;
}

static status evaluate_rows(struct buffer *result, struct job *job, enum evaluation_kind kind) {
    evaluation_free(&job->evaluation);
    job->evaluation = (struct evaluation){0};
    TRY(evaluation_run(&job->evaluation, &job->session, &job->stopping, &job->data, kind,
                       job->selection.step));
    keep_results(result, job);
    return OK;
}

static status evaluate_model(struct buffer *result, struct job *job, const char *weights) {
    TRY(prepare(job, weights));
    if (mixture_has_validation(&job->data)) TRY(evaluate_rows(result, job, EVALUATION_REGULAR));
    return mixture_has_test(&job->data) ? evaluate_rows(result, job, EVALUATION_TEST) : OK;
}

static status work(struct buffer *result, struct job *job, const char *weights, const char *file) {
    if (weights && file)
        return fail(STATUS_BAD_INPUT, "--predictions uses no model, so leave --weights out.");
    if (!job->tests && !names_validation(job->settings))
        return settings_refuse(
            job->settings, "data.validation",
            "there is no data.validation to evaluate on. Under [data], set validation = "
            "\"dev.csv\", with your file's name, or validation_split = 0.1.");
    stopping_begin(&job->stopping, job->grid, job->settings->run.output,
                   job->settings->run.time_limit.seconds);
    const status evaluated =
        file ? evaluate_file(result, job, file) : evaluate_model(result, job, weights);
    if (evaluated.code == STATUS_STOPPED) {
        const status stopped = stopping_agree(&job->stopping);
        const struct state state = {.name = "stopped", .reason = stop_name(stop_requested())};
        TRY(ON_LEADER(job->grid, state_write(NULL, state)));
        return fail(STATUS_STOPPED, "%s. The same command evaluates again.", stopped.message);
    }
    TRY(evaluated);
    selection_warn(&job->selection);
    return OK;
}

static status run_job(struct buffer *result, struct job job, const char *weights,
                      const char *predictions) {
    const status worked = work(result, &job, weights, predictions);
    evaluation_free(&job.evaluation);
    stopping_end(&job.stopping);
    session_close(&job.session);
    mixture_close(&job.data);
    model_source_close(&job.selection.model);
    return worked;
}

status eval_run(struct buffer *result, struct grid *grid, struct settings *settings,
                const char *weights, const char *predictions) {
    return run_job(result, (struct job){.grid = grid, .settings = settings}, weights, predictions);
}

status eval_run_with_test(struct buffer *result, struct grid *grid, struct settings *settings) {
    return run_job(result, (struct job){.grid = grid, .settings = settings, .tests = true}, "best",
                   NULL);
}
