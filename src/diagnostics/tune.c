/* tune.c: lists the matmuls that training can meet, tries each, and records the choices.
 *
 * It is a command of its own because a faulty kernel ruins or hangs its whole process. A choice is
 * made once, so that the noise of a timing cannot change the bits of a rerun or a resume. */
#include "diagnostics/diagnostics.h"

#include "backend/algorithms.h"
#include "base/auto.h"
#include "base/clock.h"
#include "base/dir_lock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/stop.h"
#include "engine/dry_run.h"
#include "engine/session.h"
#include "watchdog/watchdog.h"

#include <math.h>
#include <string.h>

enum { USUAL_SECONDS = 300, MOST_TRIAL_SECONDS = 120 };

struct tuner {
    struct tune_result *result;
    struct backend *backend;
    json_t *choices, *left; /* By name: this card's part of the file, and those with no time. */
    double deadline, trial_seconds;
    status failure;
};

static void try_matmul(void *context, const struct matmul *matmul) {
    struct tuner *tuner = context;
    const struct matmul_name name = algorithms_name(tuner->backend, matmul);
    if (!name.text[0] || json_object_get(tuner->choices, name.text) ||
        tuner->failure.code != STATUS_OK)
        return;
    if (clock_seconds() > tuner->deadline || stop_requested()) {
        json_object_set_new(tuner->left, name.text, json_null());
        return;
    }
    struct tuning_trial trial = {0};
    watchdog_set_deadline(
        tuner->trial_seconds,
        fail(STATUS_DEVICE,
             "nothing was recorded, since tuning hung at %s.\nTraining needs no tuning.",
             name.text));
    tuner->failure = status_within(cuda_try_algorithms(&trial, tuner->backend, *matmul),
                                   "nothing was recorded, since tuning failed at %s", name.text);
    watchdog_set_deadline(0, OK);
    if (tuner->failure.code != STATUS_OK) return;
    json_object_set_new(tuner->choices, name.text,
                        algorithms_entry(trial.is_won ? &trial.winner : NULL));
    if (trial.is_won)
        log_info("%s: %.1f us, in place of %.1f.", name.text, 1e6 * trial.seconds,
                 1e6 * trial.default_seconds);
    if (trial.rejected)
        log_info("%s: %d faster but wrong or unrepeatable, and not taken.", name.text,
                 trial.rejected);
    struct tune_result *result = tuner->result;
    result->tried++;
    result->won += trial.is_won;
    result->rejected += trial.rejected;
    result->default_seconds += trial.default_seconds;
    result->seconds += trial.seconds;
}

static status tune_and_record(struct tuner *tuner, const struct problem *problem) {
    struct plan plan;
    TRY(plan_make(&plan, problem));
    AUTO_FREE char *path = path_join(problem->settings->run.output, ALGORITHMS_FILE);
    json_auto_t *file = NULL, *left = tuner->left = json_object();
    TRY(algorithms_read(&file, path));
    const char *card = tuner->backend->card_and_library;
    if (!json_object_get(file, card)) json_object_set_new(file, card, json_object());
    tuner->choices = json_object_get(file, card);

    log_info("Tuning for %s, on a grid of %d x %d.", card, plan.parallel_config.data,
             plan.parallel_config.model);
    dry_run_list_matmuls(&plan, problem, try_matmul, tuner);
    TRY(tuner->failure);
    tuner->result->left = (int)json_object_size(left);
    if (tuner->result->left)
        log_info("%d matmuls are left untried. The same command goes on with them.",
                 tuner->result->left);
    AUTO_FREE char *text = json_dumps(file, JSON_COMPACT);
    return tuner->result->tried ? file_replace(path, text, strlen(text)) : OK;
}

/* With the folder's lock, so that no job is training there. */
static status tune_on_leader(struct tuner *tuner, const struct problem *problem) {
    struct dir_lock *lock = NULL;
    TRY(dir_lock_take(&lock, problem->settings->run.output));
    const status tuned = tune_and_record(tuner, problem);
    dir_lock_release(lock);
    return tuned;
}

/* The other ranks are there only so that the plan is the run's. */
static status tune_session(struct tune_result *out, struct session *session,
                           const struct model_source *source) {
    struct settings *settings = session->settings;
    if (session->backend->request.kind != BACKEND_CUDA)
        return fail(
            STATUS_BAD_INPUT,
            "tune chooses among the algorithms of a GPU's library, and this job would run on the "
            "%s back end, which needs no tuning.\nRun it on the GPUs that will train.",
            backend_kind_name(session->backend->request.kind));
    const struct lengths longest = {(int32_t)settings->data.max_source_tokens,
                                    (int32_t)settings->data.max_target_tokens};
    const struct problem problem = {
        .settings = settings,
        .source = source,
        .backend = session->backend,
        .machine = session->machine,
        .requirements = {.training = plan_batch_of(settings, INT64_MAX, longest)}};
    const double limit = settings->run.time_limit.seconds;
    struct tuner tuner = {
        out, session->backend, .deadline = clock_seconds() + (limit > 0 ? limit : USUAL_SECONDS),
        .trial_seconds = fmin(settings->run.stall_timeout.seconds, MOST_TRIAL_SECONDS)};
    return grid_agree_patiently(
        session->grid, grid_is_leader(session->grid) ? tune_on_leader(&tuner, &problem) : OK);
}

status tune_run(struct tune_result *out, struct grid *grid, struct settings *settings) {
    *out = (struct tune_result){0};
    const struct model_source_options options = {.without_tokenizer = true};
    struct model_source source;
    struct session session = {0};
    status result = model_source_open_settings(&source, grid, settings, options);
    if (result.code == STATUS_OK)
        result = session_connect(&session, grid, settings, &source.architecture);
    if (result.code == STATUS_OK) result = tune_session(out, &session, &source);
    session_close(&session);
    model_source_close(&source);
    return result;
}
