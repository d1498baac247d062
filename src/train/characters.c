/* characters.c: sees to it that a new run's model can write its targets. */
#include "train/data.h"

#include "base/auto.h"
#include "base/log.h"
#include "model/parameters.h"
#include "weights/transform/naming.h"

#include <inttypes.h>

/* Shares of a task's training targets. Less than these is taken for strays. */
static const double one_character_share = 0.01, any_character_share = 0.05;
static const double cut_share = 0.25; /* Of their tokens. */
enum { MOST_ADDED = 256, MOST_SHOWN = 24 };

static bool is_automatic(const struct settings *settings) {
    return string_list_has(&settings->model.add_characters, SETTING_AUTO_CHARACTERS);
}

static const struct stats *stats_of(const struct task *task) {
    static const struct stats none;
    return task->cache ? &cache_summary(task->cache)->stats : &none;
}

static const char *task_name(const struct task *task) {
    return task->name ? task->name : "this run";
}

static void list_needed(struct string_list *needed, const struct mixture *data) {
    for (const struct task *task = data->tasks; task < data->tasks + data->count; task++)
        if (stats_target_share(stats_of(task), STATS_COMMONEST_LOSS) > one_character_share ||
            stats_target_share(stats_of(task), STATS_LOSSY) > any_character_share)
            stats_list_target_losses(stats_of(task), needed, MOST_ADDED);
}

static void add_characters(struct settings *settings, const struct tokenizer *tokenizer,
                           const struct string_list *needed) {
    AUTO(buffer_free) struct buffer shown = {0};
    for (size_t i = 0; i < needed->count; i++) {
        const char *character = needed->items[i];
        AUTO_FREE char *spaced = string_format(" %s", character);
        string_list_add(&settings->model.add_characters, character);
        if ((unsigned char)character[0] > ' ' && tokenizer_would_drop_space(tokenizer, character))
            string_list_add(&settings->model.add_characters, spaced);
        if (i < MOST_SHOWN) buffer_printf(&shown, " %s", stats_character_name(character).text);
    }
    if (needed->count > MOST_SHOWN)
        buffer_printf(&shown, " and %zu more", needed->count - MOST_SHOWN);
    log_info("The targets have characters that the tokenizer would lose, so the run adds them as "
             "tokens:%s\n"
             "To train without them, set model.add_characters = [].",
             shown.bytes);
}

static status refuse_unwritable(const struct task *task, const struct settings *settings) {
    const double lossy = stats_target_share(stats_of(task), STATS_LOSSY);
    const double ended = stats_target_share(stats_of(task), STATS_ENDS_EARLY);
    if (lossy > any_character_share)
        return settings_refuse(
            settings, "model.add_characters",
            "%.3g%% of the training targets of %s lose characters in the tokenizer, even "
            "with the %d commonest added, so the model could never write them.\n"
            "Use a multilingual or byte-level model, such as google/mt5-small "
            "or google/byt5-small, or list the characters in model.add_tokens. "
            "To train without them, set model.add_characters = [].",
            100 * lossy, task_name(task), MOST_ADDED);
    if (ended <= any_character_share) return OK;
    return settings_refuse(
        settings, "model.add_characters",
        "%.3g%% of the training targets of %s have the end token in the middle, where "
        "every prediction would stop.\n"
        "Separate their parts with something else, such as <extra_id_0>. To "
        "train on them as they are, set model.add_characters = [].",
        100 * ended, task_name(task));
}

/* Whoever sets the limit, or decode.max_tokens no higher, has asked for predictions that are cut.
 */
static status refuse_cut_targets(const struct task *task, const struct settings *settings) {
    const int64_t limit = task->data->max_target_tokens;
    const double cut = stats_share_beyond(stats_of(task), STATS_TARGET, limit);
    const bool is_chosen =
        settings_is_given(settings, "data.max_target_tokens") ||
        limit != settings->data.max_target_tokens ||
        (settings_is_given(settings, "decode.max_tokens") && settings->decode.max_tokens <= limit);
    if (cut <= cut_share || !task->validation.input_count || is_chosen) return OK;
    return settings_refuse(
        task->data, "data.max_target_tokens",
        "the default data.max_target_tokens = %" PRId64
        " cuts off %.3g%% of the text in the training targets of %s, so the model would learn to "
        "stop early, while eval.metrics compare whole references.\n"
        "Raise it: the longest has %d tokens. To score predictions that are cut, set "
        "it to %" PRId64 " yourself.",
        limit, 100 * cut, task_name(task), stats_length(stats_of(task), STATS_TARGET, 1), limit);
}

/* The new rows of a separate head start out alike, so only training can tell them apart. */
static status refuse_frozen_head(const struct model_source *model,
                                 const struct settings *settings) {
    if (model->architecture.tied || model->adapter.rank) return OK;
    AUTO_PARAMS struct params *params = params_whole(&model->architecture, &model->tuning);
    const char *head = architecture_tables(&model->architecture)->head;
    if (naming_find(params, head)->trains) return OK;
    return settings_refuse(
        settings, "model.freeze",
        "model.freeze matches %s, so the model could never write the characters that its targets "
        "need.\nLet the head "
        "learn. To train without those characters, set model.add_characters = [].",
        head);
}

static status reopen(struct mixture *data, struct order *order, struct model_source *model,
                     const struct grid *grid, const struct settings *settings) {
    order_destroy(order);
    *order = (struct order){0};
    mixture_close(data);
    model_source_close(model);
    log_enable(false); /* All that is said of the model has been said. */
    const status opened =
        model_source_open_settings(model, grid, settings, (struct model_source_options){0});
    log_enable(grid_is_leader(grid));
    TRY(opened);
    return train_data_open(data, order, grid, settings, model->tokenizer);
}

status train_data_begin(struct mixture *data, struct order *order, struct model_source *model,
                        const struct grid *grid, struct settings *settings) {
    const bool writes_text = !settings_are_contrastive(settings);
    if (writes_text && settings_name_training(settings)) TRY(model_source_require_decoder(model));
    TRY(train_data_open(data, order, grid, settings, model->tokenizer));
    if (settings->train.steps == 0 || !writes_text) return OK;
    AUTO(string_list_free) struct string_list needed = {0};
    if (is_automatic(settings)) list_needed(&needed, data);
    if (needed.count) {
        add_characters(settings, model->tokenizer, &needed);
        TRY(reopen(data, order, model, grid, settings));
        TRY(refuse_frozen_head(model, settings));
    }
    for (const struct task *task = data->tasks; task < data->tasks + data->count; task++) {
        if (is_automatic(settings)) TRY(refuse_unwritable(task, settings));
        TRY(refuse_cut_targets(task, settings));
    }
    return OK;
}

void train_data_keep_characters(struct settings *settings, const struct settings *stored) {
    if (!is_automatic(settings)) return;
    const struct string_list *added = &stored->model.add_characters;
    string_list_free(&settings->model.add_characters);
    for (size_t i = 0; i < added->count; i++)
        string_list_add(&settings->model.add_characters, added->items[i]);
}
