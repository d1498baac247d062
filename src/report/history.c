#include "report/parts.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "metrics/metrics.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLE_COUNT = 8 };

double history_number(const json_t *object, const char *key) {
    const double largest = 1e100; /* So that sums and axes stay finite. */
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? fmax(-largest, fmin(json_number_value(value), largest)) : NAN;
}

static double amount(const json_t *object, const char *key) {
    return fmax(history_number(object, key), 0);
}

/* ---- metrics.jsonl ---- */

static void add_step(struct history *history, const json_t *event, double step) {
    const double seconds = amount(event, "seconds");
    const double tokens = amount(event, "source_tokens") + amount(event, "target_tokens");
    curve_add(&history->curves[CURVE_LOSS], step, history_number(event, "loss"));
    curve_add(&history->curves[CURVE_RATE], step, history_number(event, "learning_rate"));
    curve_add(&history->curves[CURVE_GRADIENT], step, history_number(event, "grad_norm"));
    if (seconds > 1e-9) curve_add(&history->curves[CURVE_SPEED], step, tokens / seconds);
    history->skipped_steps += json_is_true(json_object_get(event, "skipped"));
    history->seconds += seconds;
    history->tokens += tokens;
    if (!json_is_true(json_object_get(event, "resumed"))) return;
    history->restarts = memory_reserve(history->restarts, &history->restart_capacity,
                                       history->restart_count + 1, sizeof step);
    history->restarts[history->restart_count++] = step;
}

/* The tasks of a mixture have an object each, and share one evaluation here. */
static struct scored_step *scores_at(struct history *history, double step) {
    const size_t count = history->evaluation_count;
    if (count == 0 || history->evaluations[count - 1].step != step) {
        history->evaluations = memory_reserve(history->evaluations, &history->evaluation_capacity,
                                              count + 1, sizeof *history->evaluations);
        history->evaluations[history->evaluation_count++] =
            (struct scored_step){step, .scores = json_object(), .confusions = json_object()};
    }
    return &history->evaluations[history->evaluation_count - 1];
}

static void add_scores(struct history *history, struct scored_step *step, json_t *event) {
    const char *task = json_string_value(json_object_get(event, "task")), *key;
    json_t *value = json_object_get(event, "confusion");
    if (value) json_object_set(step->confusions, task ? task : "", value);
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
        if (!evaluation->is_outdated) add_scores(history, evaluation, event);
    }
}

static bool take_event(struct history *history, json_t *event) {
    const char *kind = json_string_value(json_object_get(event, "event"));
    const double step = amount(event, "step");
    if (kind && strcmp(kind, "train") == 0) add_step(history, event, step);
    if (kind && strcmp(kind, "eval") == 0) add_scores(history, scores_at(history, step), event);
    if (kind && strcmp(kind, "rescore") == 0) add_rescoring(history, event, step);
    if (kind && strcmp(kind, "test") == 0) {
        history->test.step = step;
        add_scores(history, &history->test, event);
    }
    history->steps = fmax(history->steps, step);
    history->last_time = fmax(history->last_time, amount(event, "time"));
    return true;
}

/* Hands each object of a JSON Lines file, if there is one, to `take` until that returns false. A
 * last line without its end is still being written. */
static status read_objects(struct history *history, const char *path,
                           bool (*take)(struct history *, json_t *)) {
    FILE *file = fopen(path, "re");
    if (!file) return errno == ENOENT ? OK : fail_errno("%s: cannot read it", path);
    AUTO_FREE char *line = NULL;
    size_t capacity = 0, number = 0;
    bool going = true, warned = false;
    for (ssize_t length; going && (length = getline(&line, &capacity, file)) > 0;) {
        number++;
        json_auto_t *object = json_loadb(line, (size_t)length, 0, NULL);
        if (json_is_object(object)) {
            going = take(history, object);
        } else if (line[length - 1] == '\n' && !warned) {
            log_warning("%s:%zu: not a JSON object. The report leaves out such lines.", path,
                        number);
            warned = true;
        }
    }
    const status result = ferror(file) ? fail_errno("%s: cannot read it", path) : OK;
    fclose(file);
    return result;
}

/* ---- Sample predictions ---- */

static bool take_sample(struct history *history, json_t *record) {
    json_array_append(history->samples, record);
    return json_array_size(history->samples) < SAMPLE_COUNT;
}

/* The highest N of the files called step-N.jsonl, or -1. */
static int64_t newest_step(const char *folder) {
    int64_t newest = -1;
    DIR *listing = opendir(folder);
    if (!listing) return newest;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!string_starts_with(entry->d_name, "step-")) continue;
        char *rest;
        const int64_t step = strtoll(entry->d_name + strlen("step-"), &rest, 10);
        if (strcmp(rest, ".jsonl") == 0 && step > newest) newest = step;
    }
    closedir(listing);
    return newest;
}

static status read_samples(struct history *history, const char *run_folder) {
    AUTO_FREE char *folder = path_join(run_folder, "evaluations");
    history->sample_step = newest_step(folder);
    AUTO_FREE char *path =
        string_format("%s/step-%08" PRId64 ".jsonl", folder, history->sample_step);
    return history->sample_step < 0 ? OK : read_objects(history, path, take_sample);
}

/* ---- The folder ---- */

static void read_settings(struct history *history, const char *path) {
    if (!path_exists(path)) return;
    const status loaded = settings_load(&history->settings, path, NULL, 0);
    if (loaded.code != STATUS_OK)
        log_warning("the report leaves out the settings. %s", loaded.message);
}

status history_read(struct history *out, const char *folder) {
    AUTO_FREE char *whole = path_absolute(folder), *metrics = path_join(folder, "metrics.jsonl");
    AUTO_FREE char *settings = path_join(folder, "settings.toml");
    *out = (struct history){.name = string_copy(path_name(whole)),
                            .samples = json_array(),
                            .test = {.scores = json_object(), .confusions = json_object()}};
    if (!path_exists(metrics) && !path_exists(settings))
        return fail(STATUS_BAD_INPUT,
                    "%s: not the folder of a run: there is no metrics.jsonl in it. Name the "
                    "folder that run.output gives, such as runs/input.",
                    folder);
    TRY(read_objects(out, metrics, take_event));
    TRY(read_samples(out, folder));
    read_settings(out, settings);
    return OK;
}

void history_free(struct history *history) {
    free(history->name);
    settings_free(history->settings);
    json_decref(history->status);
    free(history->restarts);
    for (size_t i = 0; i < history->evaluation_count; i++) {
        json_decref(history->evaluations[i].scores);
        json_decref(history->evaluations[i].confusions);
    }
    free(history->evaluations);
    string_list_free(&history->fields);
    json_decref(history->test.scores);
    json_decref(history->test.confusions);
    json_decref(history->samples);
}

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
        sum += history_number(evaluation->scores, key);
        count++;
    }
    return sum / count;
}

const struct scored_step *history_best(const struct history *history, const char *field) {
    const struct scored_step *best = NULL;
    AUTO_FREE char *loss = string_format("%.*sloss", (int)(path_name(field) - field), field);
    double record = NAN;
    for (size_t i = 0; i < history->evaluation_count; i++) {
        const struct scored_step *evaluation = &history->evaluations[i];
        const double value = history_score(evaluation, field);
        const bool is_better = best && value == record
                                   ? history_score(evaluation, loss) < history_score(best, loss)
                                   : history_is_better(field, value, record);
        if (is_better && !evaluation->is_outdated) best = evaluation, record = value;
    }
    return best;
}

const char *history_criterion(const struct history *history) {
    const struct settings *settings = history->settings;
    return settings && settings->eval.best ? settings->eval.best : "loss";
}
