#include "report/parts.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "metrics/metrics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- The best ---- */

bool history_is_better(const char *field, double value, double other) {
    if (isnan(value) || isnan(other)) return !isnan(value);
    return string_ends_with(field, "loss") ? value < other : value > other;
}

double history_score(const struct scored_step *evaluation, const char *field) {
    double sum = 0, count = 0;
    const char *key;
    json_t *value;
    json_object_foreach(evaluation->scores, key, value) {
        if (strcmp(key, field) != 0 && strcmp(path_name(key), field) != 0) continue;
        sum += number_of(evaluation->scores, key);
        count++;
    }
    return sum / count;
}

/* `other` may be NULL. */
static bool beats(const struct scored_step *evaluation, const struct scored_step *other,
                  const char *field) {
    if (evaluation->is_outdated) return false;
    const double value = history_score(evaluation, field);
    if (!other || other->is_outdated) return !isnan(value);
    const double record = history_score(other, field);
    if (value != record) return history_is_better(field, value, record);
    AUTO_FREE char *loss = string_format("%.*sloss", (int)(path_name(field) - field), field);
    return history_score(evaluation, loss) < history_score(other, loss);
}

const struct scored_step *history_best(const struct history *history, const char *field) {
    const struct scored_step *best = NULL;
    for (size_t i = 0; i < history->evaluation_count; i++)
        if (beats(&history->evaluations[i], best, field)) best = &history->evaluations[i];
    return best;
}

const char *history_criterion(const struct history *history) {
    const struct settings *settings = history->settings;
    return settings && settings->eval.best ? settings->eval.best : "loss";
}

/* ---- metrics.jsonl ---- */

static double amount(double value) { return value > 0 ? value : 0; }

static void add_step(struct history *history, const double values[STEP_FIELDS]) {
    const double step = amount(values[STEP_NUMBER]), seconds = amount(values[STEP_SECONDS]);
    const double tokens = amount(values[STEP_SOURCE_TOKENS]) + amount(values[STEP_TARGET_TOKENS]);
    curve_add(&history->curves[CURVE_LOSS], step, values[STEP_LOSS]);
    curve_add(&history->curves[CURVE_RATE], step, values[STEP_RATE]);
    curve_add(&history->curves[CURVE_GRADIENT], step, values[STEP_GRADIENT]);
    if (seconds > 1e-9) curve_add(&history->curves[CURVE_SPEED], step, tokens / seconds);
    if (!isnan(values[STEP_LOSS]))
        history->recent_losses[history->loss_count++ % RECENT_STEPS] = values[STEP_LOSS];
    history->skipped_steps += values[STEP_SKIPPED] == 1;
    history->seconds += seconds;
    history->rows += amount(values[STEP_ROWS]);
    history->tokens += tokens;
    history->steps = fmax(history->steps, step);
    history->last_time = fmax(history->last_time, values[STEP_TIME]);
    if (values[STEP_RESUMED] != 1) return;
    history->restarts = memory_reserve(history->restarts, &history->restart_capacity,
                                       history->restart_count + 1, sizeof step);
    history->restarts[history->restart_count++] = step;
}

/* One batch's loss says more of the batch than of the model. */
static double recent_loss(const struct history *history) {
    const size_t tenth = history->loss_count / 10 + 1;
    const size_t count = tenth < RECENT_STEPS ? tenth : RECENT_STEPS;
    double sum = 0;
    for (size_t i = 1; i <= count; i++)
        sum += history->recent_losses[(history->loss_count - i) % RECENT_STEPS];
    return sum / (double)count;
}

/* Once the newest evaluation is whole. Breakdowns are large, so only the better keeps its events.
 */
static void choose_evaluation(struct history *history) {
    if (history->chosen + 1 >= history->evaluation_count) return;
    const size_t newest = history->evaluation_count - 1;
    const bool is_better =
        beats(&history->evaluations[newest], &history->evaluations[history->chosen],
              history_criterion(history));
    json_object_clear(history->evaluations[is_better ? history->chosen : newest].events);
    if (is_better) history->chosen = newest;
}

/* The tasks of a mixture have an object each, and share one evaluation here. */
static struct scored_step *scores_at(struct history *history, double step) {
    const size_t count = history->evaluation_count;
    if (count == 0 || history->evaluations[count - 1].step != step) {
        choose_evaluation(history);
        history->evaluations = memory_reserve(history->evaluations, &history->evaluation_capacity,
                                              count + 1, sizeof *history->evaluations);
        history->evaluations[history->evaluation_count++] =
            (struct scored_step){step, .scores = json_object(), .events = json_object()};
    }
    return &history->evaluations[history->evaluation_count - 1];
}

static void add_scores(struct history *history, struct scored_step *step, json_t *event) {
    const char *task = json_string_value(json_object_get(event, "task")), *key;
    json_t *value;
    json_object_set(step->events, task ? task : "", event);
    json_object_foreach(event, key, value) {
        if (strcmp(key, "loss") != 0 && !metrics_reporting(key)) continue;
        AUTO_FREE char *field = task ? string_format("%s/%s", task, key) : string_copy(key);
        json_object_set(step->scores, field, value);
        if (!string_list_has(&history->fields, field)) string_list_add(&history->fields, field);
    }
}

/* Of the earlier evaluations, only this one can be compared with the later. */
static void add_rescoring(struct history *history, json_t *event, double step) {
    for (size_t i = 0; i < history->evaluation_count; i++) {
        struct scored_step *evaluation = &history->evaluations[i];
        evaluation->is_outdated = evaluation->step != step;
        if (evaluation->is_outdated) continue;
        add_scores(history, evaluation, event);
        history->chosen = i;
    }
}

void history_set_scores(struct history *history, enum split split, json_t *event) {
    struct scored_step *step = split == SPLIT_TEST ? &history->test : scores_at(history, 0);
    json_object_clear(step->scores);
    add_scores(history, step, event);
}

static void take_event(void *context, json_t *event) {
    struct history *history = context;
    const char *kind = text_of(event, "event");
    double values[STEP_FIELDS];
    step_line_take(values, event);
    const double step = amount(values[STEP_NUMBER]);
    if (strcmp(kind, "train") == 0) add_step(history, values);
    if (strcmp(kind, "eval") == 0) add_scores(history, scores_at(history, step), event);
    if (strcmp(kind, "rescore") == 0) add_rescoring(history, event, step);
    if (strcmp(kind, "test") == 0) {
        history->test.step = step;
        add_scores(history, &history->test, event);
    }
    history->steps = fmax(history->steps, step);
    history->last_time = fmax(history->last_time, values[STEP_TIME]);
}

static bool scan_step(void *history, const char *line) {
    double values[STEP_FIELDS];
    if (!step_line_scan(values, line)) return false;
    add_step(history, values);
    return true;
}

/* ---- The folder ---- */

static void read_settings(struct history *history) {
    AUTO_FREE char *path = path_join(history->folder, "settings.toml");
    if (!path_exists(path)) return;
    const status loaded = settings_load(&history->settings, path, NULL, 0);
    if (loaded.code != STATUS_OK)
        log_warning("the report leaves out the settings. %s", loaded.message);
}

struct history history_begin(const char *name, const char *folder) {
    return (struct history){string_copy(name), string_copy(folder),
                            .test = {.scores = json_object(), .events = json_object()}};
}

status history_read(struct history *out, const char *folder) {
    AUTO_FREE char *whole = path_absolute(folder), *metrics = path_join(folder, "metrics.jsonl");
    AUTO_FREE char *manifest = path_join(folder, "run.json");
    *out = history_begin(path_name(whole), folder);
    out->manifest = json_load_file(manifest, 0, NULL);
    read_settings(out);
    TRY(json_lines_read(metrics, (struct line_reader){out, take_event, scan_step}));
    choose_evaluation(out);
    if (out->loss_count) out->curves[CURVE_LOSS].last_value = recent_loss(out);
    return OK;
}

void history_free(struct history *history) {
    free(history->name);
    free(history->folder);
    free(history->file);
    settings_free(history->settings);
    json_decref(history->status);
    json_decref(history->manifest);
    json_decref(history->recipe);
    free(history->restarts);
    for (size_t i = 0; i < history->evaluation_count; i++) {
        json_decref(history->evaluations[i].scores);
        json_decref(history->evaluations[i].events);
    }
    free(history->evaluations);
    string_list_free(&history->fields);
    json_decref(history->test.scores);
    json_decref(history->test.events);
}

/* ---- What a run came to ---- */

const struct scored_step *history_scored(const struct history *history, enum split split) {
    if (split == SPLIT_TEST) return json_object_size(history->test.scores) ? &history->test : NULL;
    if (!history->evaluation_count) return NULL;
    const struct scored_step *chosen = &history->evaluations[history->chosen];
    return history->file || beats(chosen, NULL, history_criterion(history)) ? chosen : NULL;
}

double history_result(const struct history *history, enum split split, const char *field) {
    const struct scored_step *scored = history_scored(history, split);
    return scored ? history_score(scored, field) : NAN;
}

const char *history_state(const struct history *history) {
    const char *state = text_of(history->status, "state");
    return history->file ? "finished" : *state ? state : "unknown";
}

double history_train_rows(const struct history *history) {
    const json_t *files = json_object_get(history->manifest, "data");
    double rows = 0;
    for (size_t i = 0; i < json_array_size(files); i++)
        if (strcmp(text_of(json_array_get(files, i), "setting"), "data.train") == 0)
            rows += number_of(json_array_get(files, i), "rows");
    const double subset = metrics_number(text_of(history->recipe, "data.train_subset"));
    return subset > 1 ? subset : rows > 0 ? round(rows * (subset > 0 ? subset : 1)) : NAN;
}
