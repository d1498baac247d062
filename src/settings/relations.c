#include "settings/parts.h"

#include "base/auto.h"
#include "base/charset.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const rivals[][2] = {{"train.epochs", "train.steps"},
                                        {"train.batch_size", "train.batch_tokens"},
                                        {"model.from", "model.preset"}};

static int layer_of(const struct settings *settings, const char *key) {
    return provenance_of(settings, key)->layer;
}

static const char *rival_of(const char *key) {
    for (size_t i = 0; i < COUNT_OF(rivals); i++)
        for (size_t side = 0; side < 2; side++)
            if (strcmp(rivals[i][side], key) == 0) return rivals[i][1 - side];
    return NULL;
}

/* Rivals too, but one that is empty or 0 replaces nothing, since settings.toml lists both. */
static const char *validation_rival(const struct settings *settings, const char *key) {
    if (strcmp(key, "data.validation") == 0 && settings->data.validation_split > 0)
        return "data.validation_split";
    if (strcmp(key, "data.validation_split") == 0 && settings->data.validation.paths.count)
        return "data.validation";
    return NULL;
}

bool relations_is_displaced(const struct settings *task, const char *key) {
    return validation_rival(task, key) != NULL;
}

static status displace_validation(struct settings *settings, const char *key) {
    const char *rival = validation_rival(settings, key);
    if (!rival || !validation_rival(settings, rival)) return OK;
    if (layer_of(settings, rival) == layer_of(settings, key))
        return fail(STATUS_BAD_INPUT, "%s and %s (%s) are both given. Keep one of them.", key,
                    rival, settings_place(settings, rival));
    provenance_forget(settings, rival);
    return OK;
}

/* A folder that save_pretrained wrote for a model alone, so that a tokenizer must be given. */
static bool is_bare_model(const char *from) {
    static const char *const signs[] = {"tokenizer_config.json", "tokenizer.json", "spiece.model",
                                        "tokenizer.model", "vocab.json"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (folder_holds(from, signs[i])) return false;
    return folder_holds(from, "config.json");
}

static void drop_shape(struct settings *settings, int layer, bool with_tokenizer) {
    for (size_t i = 0; i < COUNT_OF(model_sizes); i++)
        if (layer_of(settings, model_sizes[i]) < layer) provenance_forget(settings, model_sizes[i]);
    if (layer_of(settings, "model.tokenizer") < layer && with_tokenizer)
        provenance_forget(settings, "model.tokenizer");
}

/* A revision belongs to the model that was named with it. */
static void drop_revision(struct settings *settings, const char *key, int layer) {
    const bool names_model = strcmp(key, "model.from") == 0 || strcmp(key, "model.preset") == 0;
    if (names_model && layer_of(settings, "model.revision") < layer)
        provenance_forget(settings, "model.revision");
}

void relations_unset(struct settings *settings, const char *key, int layer) {
    if (settings_is_given(settings, key)) drop_revision(settings, key, layer);
    if (strcmp(key, "model.preset") == 0 && settings->model.preset)
        drop_shape(settings, layer, true);
    const char *rival = rival_of(key);
    if (rival && settings_is_given(settings, rival)) return; /* It has replaced the key. */
    provenance_reset(settings, key);
    if (rival) provenance_reset(settings, rival);
}

status relations_displace(struct settings *settings, const char *key) {
    TRY(displace_validation(settings, key));
    const char *rival = rival_of(key);
    if (!rival) return OK;
    const int layer = layer_of(settings, key);
    if (layer_of(settings, rival) == layer && layer != LAYER_COMMAND_LINE)
        return fail(STATUS_BAD_INPUT, "%s and %s (%s) are both given. Keep one of them.", key,
                    rival, settings_place(settings, rival));
    drop_revision(settings, key, layer);
    const bool drops_preset =
        strcmp(rival, "model.preset") == 0 && settings_is_given(settings, rival);
    provenance_forget(settings, rival);
    if (drops_preset) drop_shape(settings, layer, !is_bare_model(settings->model.from));
    return OK;
}

/* True when `key` was not given, and so is the caller's to fill in. */
static bool derives(struct settings *settings, const char *key) {
    return provenance_of(settings, key)->derived = !settings_is_given(settings, key);
}

static char *default_output(const char *input) {
    const char *name = input ? path_name(input) : "default";
    const char *dot = strrchr(name, '.');
    const bool has_stem = dot && dot > name + strspn(name, ".");
    return string_format("runs/%.*s", has_stem ? (int)(dot - name) : (int)strlen(name), name);
}

/* The job scripts name a subfolder for each task of an array. */
static void enter_subfolder(struct settings *settings) {
    const char *subfolder = environment_value("T5MPI_SUBFOLDER");
    if (!subfolder || settings->provenance->ignores_subfolder) return;
    char *output = path_join(settings->run.output, subfolder);
    free(settings->run.output);
    settings->run.output = output;
}

static int64_t longest_target(const struct settings *settings) {
    int64_t longest = settings->data.max_target_tokens;
    for (size_t i = 0; i < settings->data.mixture.count; i++) {
        const int64_t limit = settings->data.mixture.items[i].settings->data.max_target_tokens;
        if (limit > longest) longest = limit;
    }
    return longest;
}

static void derive_lora(struct settings *settings) {
    const bool has_no_targets = derives(settings, "lora.targets");
    if (settings->lora.from) return; /* Only its folder can tell. */
    if (derives(settings, "lora.rank")) settings->lora.rank = 0;
    if (derives(settings, "lora.alpha")) settings->lora.alpha = (double)settings->lora.rank;
    if (derives(settings, "lora.dropout")) settings->lora.dropout = 0;
    if (has_no_targets) {
        string_list_add(&settings->lora.targets, "q");
        string_list_add(&settings->lora.targets, "v");
    }
}

/* The tasks of a mixture share their metrics, and one without choices would have to decode. */
static void derive_metrics(struct settings *settings) {
    const bool is_mixed =
        settings->data.mixture.count || provenance_of(settings, "eval.metrics")->is_inherited;
    if (settings->data.choices.count && !is_mixed && !settings_is_given(settings, "eval.metrics"))
        string_list_add(&settings->eval.metrics, "accuracy");
}

void relations_derive(struct settings *settings, const char *input) {
    const bool adafactor = settings->optimizer.name == OPTIMIZER_ADAFACTOR;
    if (!settings->run.output) settings->run.output = default_output(input);
    if (input) enter_subfolder(settings);
    if (!settings_is_given(settings, "train.steps") && !settings_is_given(settings, "train.epochs"))
        settings->train.epochs = 3;
    if (derives(settings, "optimizer.learning_rate"))
        settings->optimizer.learning_rate = adafactor ? 1e-3 : 1e-4;
    if (derives(settings, "optimizer.clip_norm")) settings->optimizer.clip_norm = adafactor ? 0 : 1;
    derive_lora(settings);
    derive_metrics(settings);
    if (derives(settings, "eval.max_source_tokens"))
        settings->eval.max_source_tokens = settings->data.max_source_tokens;
    if (derives(settings, "decode.max_tokens"))
        settings->decode.max_tokens = longest_target(settings);
    if (derives(settings, "data.cache"))
        settings->data.cache = path_join(settings->run.output, "cache");
    if (derives(settings, "predict.output"))
        settings->predict.output = path_join(settings->run.output, "predictions.jsonl");
}

static status check_sizes(const struct settings *settings) {
    const bool starts_some_anew = settings->model.preset || settings->model.load_only.count ||
                                  settings->model.load_skip.count ||
                                  settings->model.arrays.names.count;
    for (size_t i = 0; i < COUNT_OF(model_sizes) && !starts_some_anew; i++)
        if (settings_is_given(settings, model_sizes[i]))
            return settings_refuse(
                settings, model_sizes[i],
                "%s changes a size, but loaded tensors keep theirs.\nGive model.preset, or name "
                "the tensors that change in model.load_skip, so that they are randomly "
                "initialized.",
                model_sizes[i]);
    return OK;
}

static status check_revision(const struct settings *settings) {
    enum { COMMIT_DIGITS = 40 };
    const char *revision = settings->model.revision;
    if (!revision ||
        (strspn(revision, "0123456789abcdef") == COMMIT_DIGITS && !revision[COMMIT_DIGITS]))
        return OK;
    return settings_refuse(settings, "model.revision",
                           "model.revision cannot be \"%.100s\".\nIt must be a whole commit of %d "
                           "digits, as the model's history on the hub shows it, since a branch or "
                           "a tag can move.",
                           revision, COMMIT_DIGITS);
}

static status check_loading(const struct settings *settings) {
    const char *key = settings->model.load_only.count   ? "model.load_only"
                      : settings->model.load_skip.count ? "model.load_skip"
                                                        : NULL;
    if (!key || !settings->model.preset) return OK;
    return settings_refuse(settings, key,
                           "%s chooses among the tensors of model.from, but a preset loads none."
                           "\nGive model.from instead: the sizes apply to it too.",
                           key);
}

/* A rank of 0 that is given turns the other keys off on purpose. */
static status check_lora(const struct settings *settings) {
    if (settings->lora.from) return OK;
    static const char *const details[] = {"lora.alpha", "lora.dropout", "lora.targets"};
    for (size_t i = 0; i < COUNT_OF(details) && !settings_is_given(settings, "lora.rank"); i++)
        if (settings_is_given(settings, details[i]))
            return settings_refuse(settings, details[i],
                                   "%s is given, but LoRA is off.\nSet lora.rank, to 8 say.",
                                   details[i]);
    if (settings->lora.rank == 0 || settings->lora.targets.count) return OK;
    return settings_refuse(settings, "lora.targets",
                           "lora.targets is empty, so nothing would learn. Name layers, as in "
                           "[\"q\", \"v\"].");
}

static status check_best_task(const struct settings *settings) {
    const char *best = settings->eval.best;
    const size_t length = strcspn(best, "/");
    if (!best[length]) return OK;
    const struct task_list *tasks = &settings->data.mixture;
    for (const struct task_settings *task = tasks->items; task < tasks->items + tasks->count;
         task++)
        if (strlen(task->name) == length && strncmp(task->name, best, length) == 0 &&
            settings_name_validation(&task->settings->data))
            return OK;
    return settings_refuse(settings, "eval.best",
                           "eval.best names the task \"%.*s\", but data.mixture has no such task "
                           "with validation data.",
                           (int)length, best);
}

static status check_best(const struct settings *settings) {
    TRY(check_best_task(settings));
    const char *slash = strchr(settings->eval.best, '/');
    const char *best = slash ? slash + 1 : settings->eval.best;
    if (strcmp(best, "loss") == 0) return OK;
    const char *metric = metrics_reporting(best);
    if (metric && string_list_has(&settings->eval.metrics, metric)) return OK;
    if (metric)
        return settings_refuse(settings, "eval.best",
                               "eval.best = \"%s\" is not measured.\nAdd \"%s\" to eval.metrics.",
                               best, metric);
    AUTO(buffer_free) struct buffer fields = {0};
    metrics_list_fields(&fields);
    return settings_refuse(settings, "eval.best",
                           "eval.best cannot be \"%.100s\".\nIt must be one of loss%s.", best,
                           buffer_text(&fields));
}

static status check_decoding(const struct settings *settings) {
    const int64_t beams = settings->decode.beams, candidates = settings->decode.candidates;
    if (settings->decode.sample && beams > 1)
        return settings_refuse(settings, "decode.sample",
                               "decode.sample does not work with decode.beams = %" PRId64
                               ".\nUse one beam; decode.candidates draws several samples.",
                               beams);
    if (!settings->decode.sample && candidates > beams)
        return settings_refuse(settings, "decode.candidates",
                               "decode.candidates = %" PRId64
                               " is more than decode.beams = %" PRId64
                               ".\nAsk for fewer candidates, or for more beams.",
                               candidates, beams);
    return OK;
}

static status check_ranking(const struct settings *settings) {
    const struct rank_settings *rank = &settings->rank;
    if (rank->tokens.count < 1 || rank->tokens.count > 2)
        return settings_refuse(settings, "rank.tokens",
                               "rank.tokens takes two tokens, such as [\"true\", \"false\"], or "
                               "one, such as \"<extra_id_10>\".");
    if (!rank->queries.paths.count != !rank->documents.paths.count)
        return settings_refuse(settings,
                               rank->queries.paths.count ? "rank.queries" : "rank.documents",
                               "a TREC run holds only ids, so it needs both rank.queries and "
                               "rank.documents. Name the other file too.");
    if (rank->tag && strpbrk(rank->tag, " \t\r\n"))
        return settings_refuse(settings, "rank.tag",
                               "rank.tag is one column of a TREC run. Leave out its white space.");
    return OK;
}

/* A split by source would put some of a query's documents on each side. */
static status check_ranking_metrics(const struct settings *task) {
    if (!metrics_need_ranking(&task->eval.metrics)) return OK;
    if (!settings_name_validation(&task->data) && !task->data.test.paths.count) return OK;
    if (!task->eval.group_by)
        return settings_refuse(task, "eval.metrics",
                               "mrr and ndcg rank the documents of each query. Name the column "
                               "that tells the queries apart, as in eval.group_by = \"query_id\".");
    if (task->data.validation_split > 0 || task->data.objective != OBJECTIVE_SUPERVISED)
        return settings_refuse(task, "eval.metrics",
                               "mrr and ndcg need all the pairs of each query. Put some queries' "
                               "pairs in a file of their own, and name it in data.validation.");
    return OK;
}

static status check_choices(const struct data_settings *data) {
    for (size_t i = 1; i < data->choices.count; i++)
        if (string_list_has(&(struct string_list){data->choices.items, .count = i},
                            data->choices.items[i]))
            return settings_refuse(data, "data.choices",
                                   "data.choices has \"%.100s\" twice. Give each its own text.",
                                   data->choices.items[i]);
    return OK;
}

static status check_data(const struct data_settings *data) {
    TRY(check_choices(data));
    if (data->validation_split > 1 && data->validation_split != floor(data->validation_split))
        return settings_refuse(data, "data.validation_split",
                               "data.validation_split is a share below 1, such as 0.1, or a whole "
                               "number of rows.");
    if (data->train_subset > 1 && data->train_subset != floor(data->train_subset))
        return settings_refuse(data, "data.train_subset",
                               "data.train_subset is a share up to 1, such as 0.1, or a whole "
                               "number of rows.");
    if (!data->encoding) return OK;
    iconv_t converter;
    if (!charset_open(&converter, data->encoding))
        return settings_refuse(data, "data.encoding",
                               "there is no encoding \"%.100s\". `iconv -l` lists them: utf-8, "
                               "windows-1252, latin1, utf-16le, gb18030 and shift_jis are some.",
                               data->encoding);
    iconv_close(converter);
    return OK;
}

status relations_check(const struct settings *settings) {
    TRY(check_data(&settings->data));
    for (size_t i = 0; i < settings->data.mixture.count; i++)
        TRY(check_data(&settings->data.mixture.items[i].settings->data));
    TRY(check_sizes(settings));
    TRY(check_revision(settings));
    TRY(check_loading(settings));
    TRY(check_lora(settings));
    TRY(check_best(settings));
    TRY(check_ranking(settings));
    if (!settings->data.mixture.count) TRY(check_ranking_metrics(settings));
    for (size_t i = 0; i < settings->data.mixture.count; i++)
        TRY(check_ranking_metrics(settings->data.mixture.items[i].settings));
    return check_decoding(settings);
}
