/* recording.c: what a run tells of itself in its folder. Only the leader writes. */
#include "train/run.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "report/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static status write_settings(const struct settings *settings) {
    AUTO(buffer_free) struct buffer text = {0};
    settings_to_run_file(settings, &text);
    AUTO_FREE char *path = path_join(settings->run.output, "settings.toml");
    return file_replace(path, text.bytes, text.size);
}

static struct state state_of(const struct run *run, const char *name, const char *reason) {
    return (struct state){name, run->progress.step, reason,
                          .saved_step = max_of(run->saved.step, 0)};
}

status run_write_state(const struct run *run, const char *name, const char *reason) {
    return ON_LEADER(run->grid,
                     state_write(run->settings->run.output, state_of(run, name, reason)));
}

void run_write_failure(void *run, status cause) {
    struct state state = state_of(run, "failed", cause.message);
    state.is_stalled = cause.code == STATUS_PEER_LOST;
    state_write(((struct run *)run)->settings->run.output, state);
}

static status open_records(struct run *run) {
    const char *output = run->settings->run.output;
    TRY(write_settings(run->settings));
    TRY(run_record_start(run));
    run->death_notice = state_fail_on_death(output, dir_lock_lease_path(run->dir_lock));
    TRY(state_write(output, state_of(run, "running", NULL)));
    return metrics_log_open(&run->metrics_log, output, &run->progress);
}

status run_open_records(struct run *run) {
    TRY(ON_LEADER(run->grid, open_records(run)));
    grid_broadcast_string(run->grid, &run->model.extras);
    return OK;
}

void run_note_task_rows(struct run *run) {
    const struct task_list *tasks = &run->settings->data.mixture;
    if (!tasks->count) return;
    json_auto_t *rows = json_object();
    for (size_t i = 0; i < tasks->count; i++)
        json_object_set_new(rows, tasks->items[i].name, json_integer(run->order.task_rows[i]));
    free(run->task_rows);
    run->task_rows = json_dumps(rows, 0);
}

status run_record_step(struct run *run, const struct step_result *result, double rate,
                       const struct batch *batch) {
    const struct settings *settings = run->settings;
    const double seconds = meter_end_step(&run->meter);
    meter_show(&run->meter, run->progress.step, result->loss, seconds, batch);
    const bool has_experts = run->model.architecture.experts > 0;
    const bool has_penalty = settings->train.label_smoothing > 0 || settings->train.z_loss > 0;
    const bool is_fp16 = run->session.scales.is_on;
    const struct {
        bool is_present;
        struct field field;
    } all[] = {
        {true, {"event", FIELD_TEXT, .text = "train"}},
        {true, {"step", FIELD_INTEGER, .integer = run->progress.step}},
        {true, {"loss", FIELD_REAL, .real = result->loss}},
        {true, {"grad_norm", FIELD_REAL, .real = result->grads.norm}},
        {true, {"learning_rate", FIELD_REAL, .real = rate}},
        {true, {"rows", FIELD_INTEGER, .integer = batch->rows}},
        {true, {"source_tokens", FIELD_INTEGER, .integer = batch->source_tokens}},
        {true, {"target_tokens", FIELD_INTEGER, .integer = batch->target_tokens}},
        {true, {"seconds", FIELD_REAL, .real = round(seconds * 1e6) / 1e6}},
        {has_penalty || has_experts, {"objective", FIELD_REAL, .real = result->objective}},
        {has_experts, {"dropped_tokens", FIELD_INTEGER, .integer = result->dropped_tokens}},
        {is_fp16, {"loss_scale", FIELD_REAL, .real = run->session.scales.loss_scale}},
        {run->task_rows != NULL, {"task_rows", FIELD_JSON, .text = run->task_rows}},
        {!result->is_finite, {"skipped", FIELD_BOOL, .integer = 1}},
        {run->resumed_from && run->meter.steps == 1, {"resumed", FIELD_BOOL, .integer = 1}},
    };
    struct field fields[COUNT_OF(all)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i].is_present) fields[count++] = all[i].field;
    return grid_agree(run->grid,
                      run->metrics_log ? metrics_log_add(run->metrics_log, fields, count) : OK);
}

static status add_scores(struct metrics_log *log, const struct evaluation *evaluation) {
    for (size_t i = 0; i < evaluation->task_count; i++)
        TRY(metrics_log_add(log, evaluation->tasks[i].fields, evaluation->tasks[i].count));
    return OK;
}

status run_record_scores(const struct run *run, const struct evaluation *evaluation,
                         const char *title) {
    evaluation_log(evaluation, title);
    return ON_LEADER(run->grid, add_scores(run->metrics_log, evaluation));
}

status run_record_evaluation(const struct run *run, const struct evaluation *evaluation) {
    const int64_t step = run->progress.step;
    AUTO_FREE char *name = string_format("step-%08" PRId64, step);
    TRY(ON_LEADER(run->grid, evaluation_save(evaluation, run->settings->run.output, name)));
    if (evaluation->samples.size)
        metrics_log_add_text(run->metrics_log, "eval/predictions", step, evaluation->samples.bytes);
    AUTO_FREE char *title = string_format("Evaluation at step %" PRId64 "%s", step,
                                          run->progress.best_step == step ? " (best)" : "");
    return run_record_scores(run, evaluation, title);
}

/* The weights are safe by now, so a report that cannot be written fails nothing. */
void run_write_report(const struct run *run) {
    AUTO_FREE char *path = path_join(run->settings->run.output, "report.html");
    const struct string_list runs = {.items = &run->settings->run.output, .count = 1};
    const struct report_request request = {path, REPORT_PAGE, &runs, .read_status = state_read};
    const status written = grid_is_leader(run->grid) ? report_write(request) : OK;
    if (written.code != STATUS_OK) log_warning("%s", written.message);
}
