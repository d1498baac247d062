/* slips.c: names the settings that are allowed, but have no effect or cannot be what was meant. One
 * input serves all commands, so a key that only another command reads is no slip. */
#include "settings/parts.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

/* `keys` ends with NULL. One that ends with a dot stands for its table. */
static void name_idle(const struct settings *settings, const char *cause, const char *const *keys) {
    for (; *keys; keys++)
        for (const struct option_spec *o = option_table; o < option_table + option_count; o++) {
            const bool is_named = string_ends_with(*keys, ".") ? string_starts_with(o->key, *keys)
                                                               : strcmp(o->key, *keys) == 0;
            if (is_named && settings_is_changed(settings, o->key))
                log_warning("%s: %s has no effect, because %s.", settings_place(settings, o->key),
                            o->key, cause);
        }
}

#define IDLE_IF(condition, cause, ...) \
    ((condition) ? name_idle(settings, cause, (const char *const[]){__VA_ARGS__, NULL}) : (void)0)

static bool any_task_changes(const struct settings *settings, const char *key) {
    for (size_t i = 0; i < settings_task_count(settings); i++)
        if (settings_is_changed(settings_task(settings, i).settings, key)) return true;
    return false;
}

static bool decodes_to_evaluate(const struct settings *settings) {
    const struct string_list *metrics = &settings->eval.metrics;
    return metrics->count > (string_list_has(metrics, "loss") ? 1 : 0);
}

/* ---- Training ---- */

static void name_odd_value(const struct settings *settings, const char *key, bool is_odd,
                           const char *usual) {
    if (!is_odd) return;
    const struct option_spec *option = option_find(key);
    AUTO(buffer_free) struct buffer value = {0};
    value_write(&value, option, option_value(settings, option));
    log_warning("%s: %s = %s is surely a slip: %s.", settings_place(settings, key), key,
                value.bytes, usual);
}

static void check_values(const struct settings *settings) {
    const struct optimizer_settings *optimizer = &settings->optimizer;
    const double rate = optimizer->learning_rate;
    const double highest_rate = optimizer->name == OPTIMIZER_ADAFACTOR ? 1 : 0.1;
    name_odd_value(settings, "optimizer.learning_rate", rate > highest_rate || rate < 1e-9,
                   "models learn at rates from about 1e-6 to 1e-2");
    name_odd_value(settings, "optimizer.epsilon", optimizer->epsilon >= 1, "1e-8 is usual");
    name_odd_value(settings, "optimizer.weight_decay",
                   rate <= highest_rate && optimizer->weight_decay * rate >= 0.05,
                   "at this learning rate, the weights vanish in a few steps");
    name_odd_value(settings, "train.z_loss", settings->train.z_loss >= 1, "1e-4 is usual");
    name_odd_value(settings, "train.label_smoothing", settings->train.label_smoothing > 0.5,
                   "it is the share that the wrong tokens get, and 0.1 is usual");
    name_odd_value(settings, "model.dropout", settings->model.dropout > 0.7,
                   "it is the share that is dropped, and 0.1 is usual");
    name_odd_value(settings, "lora.dropout", settings->lora.rank && settings->lora.dropout > 0.7,
                   "it is the share that is dropped, and 0.05 is usual");
}

static void check_optimizer(const struct settings *settings) {
    const struct optimizer_settings *optimizer = &settings->optimizer;
    IDLE_IF(optimizer->name == OPTIMIZER_ADAFACTOR, "only AdamW has it", "optimizer.betas",
            "optimizer.epsilon");
    IDLE_IF(optimizer->name == OPTIMIZER_ADAMW, "only Adafactor has it",
            "optimizer.scale_by_parameter");
    IDLE_IF(!optimizer->warmup_steps, "optimizer.warmup_steps is 0", "optimizer.warmup");
    IDLE_IF(optimizer->warmup == WARMUP_CONSTANT && optimizer->schedule == SCHEDULE_CONSTANT,
            "optimizer.warmup and optimizer.schedule are both \"constant\"",
            "optimizer.warmup_steps");
}

/* ---- Data ---- */

static bool same_files(const struct data_files *a, const struct data_files *b) {
    bool same = a->paths.count && a->paths.count == b->paths.count;
    for (size_t i = 0; i < a->paths.count && same; i++) /* A folder has a split for each key. */
        same =
            strcmp(a->paths.items[i], b->paths.items[i]) == 0 && !path_is_folder(a->paths.items[i]);
    return same;
}

static void check_task(const struct settings *settings) {
    const struct data_settings *data = &settings->data;
    AUTO_FREE char *field = string_format("{%s}", data->target);
    const bool gives_away = strcmp(data->source, data->target) == 0 || strstr(data->source, field);
    if (same_files(&data->test, &data->validation))
        log_warning(
            "%s: data.test is data.validation, which chooses the best weights and so flatters "
            "their scores.",
            settings_place(settings, "data.test"));
    if (data->objective == OBJECTIVE_SUPERVISED && gives_away)
        log_warning(
            "%s: data.source holds data.target, \"%.100s\", so the model need only copy it.",
            settings_place(settings, "data.source"), data->target);
}

/* A key under [data] counts if one task uses it, but a task's own must count for that task. */
static void name_unused_by_objective(const struct settings *settings, const char *key,
                                     enum objective_name user, const char *cause) {
    bool is_used = false;
    for (size_t i = 0; i < settings_task_count(settings); i++) {
        const struct settings *task = settings_task(settings, i).settings;
        const bool is_own = task != settings && !provenance_of(task, key)->is_inherited;
        is_used |= task->data.objective == user;
        if (is_own && task->data.objective != user)
            name_idle(task, cause, (const char *const[]){key, NULL});
    }
    IDLE_IF(!is_used, cause, key);
}

static void check_mixture(const struct settings *settings) {
    const struct task_list *tasks = &settings->data.mixture;
    bool has_size = false;
    for (size_t i = 0; i < tasks->count; i++) has_size |= isnan(tasks->items[i].rate);
    IDLE_IF(!has_size || tasks->count < 2,
            "there is no data.mixture of several tasks with a rate of \"size\"",
            "data.mixture_temperature", "data.mixture_cap");
    /* The other keys of [data] also say how predict.input is read. */
    for (const struct option_spec *o = option_table; o < option_table + option_count; o++) {
        bool is_idle = tasks->count && o->per_task && o->path == PATH_GLOB;
        for (size_t i = 0; i < tasks->count && is_idle; i++)
            is_idle = !provenance_of(tasks->items[i].settings, o->key)->is_inherited;
        IDLE_IF(is_idle, "every task of data.mixture has its own", o->key);
    }
}

static void check_data(const struct settings *settings) {
    for (size_t i = 0; i < settings_task_count(settings); i++)
        check_task(settings_task(settings, i).settings);
    const char *only_spans = "data.objective is not \"span_corruption\"";
    const char *only_pairs = "data.objective makes its own rows of the source texts";
    name_unused_by_objective(settings, "data.noise_density", OBJECTIVE_SPAN_CORRUPTION, only_spans);
    name_unused_by_objective(settings, "data.mean_span", OBJECTIVE_SPAN_CORRUPTION, only_spans);
    if (!settings_are_contrastive(settings))
        name_unused_by_objective(settings, "data.target", OBJECTIVE_SUPERVISED, only_pairs);
    name_unused_by_objective(settings, "data.choices", OBJECTIVE_SUPERVISED, only_pairs);
    name_unused_by_objective(settings, "eval.group_by", OBJECTIVE_SUPERVISED,
                             settings_are_contrastive(settings) ? "an embedder writes no text"
                                                                : only_pairs);
    check_mixture(settings);
}

/* ---- Evaluation and decoding ---- */

static void check_evaluation(const struct settings *settings) {
    const struct eval_settings *eval = &settings->eval;
    bool validates = false;
    for (size_t i = 0; i < settings_task_count(settings); i++)
        validates |= settings_name_validation(&settings_task(settings, i).settings->data);
    const bool tests = any_task_changes(settings, "data.test");
    const char *cause = "there is no data.validation";
    IDLE_IF(!validates && !tests && !settings->rank.qrels, cause, "eval.");
    IDLE_IF(!validates && tests, cause, "eval.every", "eval.max_rows", "eval.best",
            "eval.patience");
    if (!validates && !tests) return;
    IDLE_IF(!string_list_has(&eval->metrics, "bleu"), "eval.metrics has no \"bleu\"",
            "eval.bleu_tokenizer");
    /* Grouping by the source is right whatever is measured, so an input may hold it ready. */
    IDLE_IF(!decodes_to_evaluate(settings) && eval->group_by &&
                !strstr(settings->data.source, eval->group_by),
            "eval.metrics has only the loss, which counts every row", "eval.group_by");
}

static void check_decoding(const struct settings *settings) {
    IDLE_IF(!any_task_changes(settings, "data.choices") && !settings->data.choices.count,
            "there is no data.choices", "decode.choice_end_token", "decode.normalize_choices");
    IDLE_IF(settings->data.choices.count && !settings->data.mixture.count,
            "data.choices are scored, and nothing is decoded", "decode.beams", "decode.candidates",
            "decode.sample", "decode.repetition_penalty", "decode.no_repeat_ngram");
    if (settings->decode.from_model) return; /* The model may give the keys that are missing. */
    IDLE_IF(!settings->decode.sample, "decode.sample is false", "decode.temperature",
            "decode.top_k", "decode.top_p");
    IDLE_IF(settings->decode.sample && settings->decode.top_k == 1,
            "decode.top_k = 1 leaves one token to draw", "decode.sample");
    IDLE_IF(settings->decode.beams == 1, "decode.beams is 1", "decode.length_penalty");
    name_odd_value(settings, "decode.min_tokens",
                   settings->decode.min_tokens >= settings->decode.max_tokens,
                   "no output can end within decode.max_tokens");
}

/* An override that was meant for this command, which reads another key. */
static void check_command_line(const struct settings *settings, enum settings_use use) {
    const bool evaluates = use == USE_TO_EVALUATE;
    const char *read = evaluates ? "data.validation" : "predict.input";
    const char *const unread[] = {evaluates ? "predict.input" : "data.validation", "data.test"};
    for (size_t i = 0; i < COUNT_OF(unread) && !settings_on_command_line(settings, read); i++)
        IDLE_IF(settings_on_command_line(settings, unread[i]),
                evaluates ? "eval reads data.validation" : "this command reads predict.input",
                unread[i]);
    IDLE_IF(evaluates && settings_on_command_line(settings, "predict.output"),
            "eval writes to evaluations/ in run.output", "predict.output");
    if (use == USE_TO_PREDICT || (use == USE_TO_EVALUATE && decodes_to_evaluate(settings))) return;
    for (const struct option_spec *o = option_table; o < option_table + option_count; o++)
        IDLE_IF((o->decides & DECIDES_METRICS) && option_is_in_table(o, "decode") &&
                    settings_on_command_line(settings, o->key),
                use == USE_TO_EMBED   ? "embed decodes nothing"
                : use == USE_TO_SCORE ? "score decodes nothing"
                                      : "eval.metrics has only the loss",
                o->key);
}

void settings_warn_of_slips(const struct settings *settings, enum settings_use use) {
    const enum backend_kind device = settings->run.device;
    IDLE_IF(device != BACKEND_AUTO && device != BACKEND_CUDA, "run.device is not a GPU",
            "run.devices", "run.share_devices", "grid.reserve");
    IDLE_IF(settings->grid.model == 1 && settings->grid.sequence_parallel.value, "grid.model is 1",
            "grid.sequence_parallel");
    IDLE_IF(!settings->rank.queries.paths.count, "there is no rank.queries", "rank.depth",
            "rank.query_text", "rank.document_text");
    if (use != USE_TO_TRAIN) check_command_line(settings, use);
    IDLE_IF(use == USE_TO_EMBED && !settings->embed.key,
            "embed stores only embed.key beside its vectors", "predict.keep");
    if (use == USE_TO_EMBED) return;
    if (use != USE_TO_SCORE) check_decoding(settings);
    if (use == USE_TO_PREDICT || use == USE_TO_SCORE) return;
    check_data(settings);
    check_evaluation(settings);
    if (use != USE_TO_TRAIN) return;
    IDLE_IF(!settings_name_training(settings) && settings->train.steps != 0 &&
                provenance_of(settings, "data.train")->layer == LAYER_DEFAULT,
            "there is no data.train", "train.epochs", "train.steps", "data.test", "optimizer.",
            "checkpoint.");
    check_optimizer(settings);
    check_values(settings);
}

/* ---- A trained model, with other settings than it had ---- */

static void name_difference(const struct settings *settings, const struct settings *trained,
                            const char *key, const char *consequence) {
    if (!provenance_differs(settings, trained, key)) return;
    const struct option_spec *option = option_find(key);
    AUTO(buffer_free) struct buffer now = {0}, then = {0};
    value_write(&now, option, option_value(settings, option));
    value_write(&then, option, option_value(trained, option));
    log_warning("%s: %s is %.200s, but was %.200s in training%s.", settings_place(settings, key),
                key, now.size ? now.bytes : "not set", then.size ? then.bytes : "not set",
                consequence);
}

/* Silent if one of the trained tasks had this source. A pretrained model has seen no template. */
static void compare_source(const struct settings *task, const struct settings *trained) {
    const struct settings *nearest = NULL;
    for (size_t i = 0; i < settings_task_count(trained); i++) {
        const struct settings *other = settings_task(trained, i).settings;
        if (other->data.objective != OBJECTIVE_SUPERVISED) continue;
        const bool has_source = !provenance_differs(task, other, "data.source");
        if (has_source && !provenance_differs(task, other, "data.source_prefix")) return;
        if (!nearest || has_source) nearest = other;
    }
    if (!nearest || task->data.objective != OBJECTIVE_SUPERVISED) return;
    name_difference(task, nearest, "data.source", "");
    name_difference(task, nearest, "data.source_prefix", "");
}

/* A folder may only have moved, alone or with its run. */
static bool names_other_model(const struct settings *settings, const struct settings *trained) {
    const char *now = settings->model.from, *then = trained->model.from;
    if (!now || !then) return now != NULL;
    if (then[0] != '/') return true;
    AUTO_FREE char *place = path_absolute(now), *old_place = path_absolute(then);
    return path_exists(then) && strcmp(place, old_place) != 0 &&
           !provenance_differs(settings, trained, "run.output");
}

void settings_warn_of_drift(const struct settings *settings, const struct settings *trained,
                            enum settings_use use, bool is_runs_own) {
    if (use != USE_TO_EVALUATE) compare_source(settings, trained);
    for (size_t i = 0; use == USE_TO_EVALUATE && i < settings_task_count(settings); i++)
        compare_source(settings_task(settings, i).settings, trained);
    if (use == USE_TO_EVALUATE && settings->data.validation_split > 0)
        name_difference(settings, trained, "data.validation_split",
                        ", so rows that were trained on may flatter the scores");
    if (is_runs_own && names_other_model(settings, trained))
        name_difference(settings, trained, "model.from", ". The run's trained weights are used");
}
