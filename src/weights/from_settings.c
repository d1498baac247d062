/* from_settings.c: applies the [model] settings: a preset, sizes, the tokenizer and arrays. */
#include "weights/model_source.h"

#include "base/auto.h"
#include "base/log.h"
#include "device/cores.h"
#include "grid/compare.h"
#include "weights/contrastive.h"
#include "weights/transform/readers.h"
#include "weights/warm_start.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static status open_preset(struct model_source *out, const char **tokenizer,
                          const struct settings *settings, int threads) {
    struct architecture *a = &out->architecture;
    const char *own_tokenizer = architecture_preset(a, settings->model.preset);
    if (!*tokenizer) *tokenizer = own_tokenizer;
    if (!own_tokenizer) {
        AUTO(buffer_free) struct buffer names = {0};
        architecture_list_presets(&names);
        return settings_refuse(settings, "model.preset",
                               "there is no preset \"%s\".\nChoose from %s.",
                               settings->model.preset, names.bytes);
    }
    out->is_altered = true;
    out->weights = weights_random((uint64_t)settings->run.seed, threads);
    snprintf(out->description, sizeof out->description, "%s with random weights",
             settings->model.preset);
    return OK;
}

static status add_characters(struct tokenizer **tokenizer, const struct string_list *listed) {
    AUTO(string_list_free) struct string_list characters = {0};
    for (size_t i = 0; i < listed->count; i++)
        if (strcmp(listed->items[i], SETTING_AUTO_CHARACTERS) != 0)
            string_list_add(&characters, listed->items[i]);
    return status_within(tokenizer_add_tokens(tokenizer, &characters), "with model.add_characters");
}

static status add_tokens(struct model_source *model, const struct settings *settings) {
    int32_t *rows = &model->architecture.vocab_size;
    const struct growth growth = {.old_rows = *rows,
                                  .trained_rows = tokenizer_size(model->tokenizer),
                                  .seed = (uint64_t)settings->run.seed};
    TRY(tokenizer_add_tokens(&model->tokenizer, &settings->model.add_tokens));
    if (settings->model.vocab_size != SETTING_UNSET)
        TRY(model_source_check_vocabulary(model, true));
    TRY(add_characters(&model->tokenizer, &settings->model.add_characters));
    model->added_tokens =
        (struct range){growth.trained_rows, tokenizer_size(model->tokenizer) - growth.trained_rows};
    if (tokenizer_size(model->tokenizer) <= *rows) return OK;
    *rows = tokenizer_size(model->tokenizer);
    model->is_altered = true;
    /* Random weights have whatever rows they are asked for. */
    if (!settings->model.preset) model->weights = weights_resized(model->weights, growth);
    return OK;
}

static void override_rate(double *rate, double setting) {
    if (!isnan(setting)) *rate = setting;
}

static status refuse_switch_settings(const struct settings *settings) {
    const char *key = settings->model.experts != SETTING_UNSET           ? "model.experts"
                      : settings->model.expert_capacity != SETTING_UNSET ? "model.expert_capacity"
                      : !isnan(settings->model.router_jitter)            ? "model.router_jitter"
                      : !isnan(settings->model.router_aux_loss)          ? "model.router_aux_loss"
                      : !isnan(settings->model.router_z_loss)            ? "model.router_z_loss"
                                                                         : NULL;
    if (!key) return OK;
    return settings_refuse(settings, key,
                           "%s is for Switch models, and this one has no experts.\nLeave it out, "
                           "or start from a Switch model, such as the preset switch-base-8.",
                           key);
}

status model_source_apply_rates(struct architecture *a, const struct settings *settings) {
    override_rate(&a->dropout, settings->model.dropout);
    if (a->has_attention_dropout) override_rate(&a->attention_dropout, settings->model.dropout);
    if (!a->experts) return refuse_switch_settings(settings);
    if (settings->model.expert_capacity != SETTING_UNSET)
        a->expert_capacity = (int32_t)settings->model.expert_capacity;
    override_rate(&a->router_jitter, settings->model.router_jitter);
    override_rate(&a->router_aux_loss, settings->model.router_aux_loss);
    override_rate(&a->router_z_loss, settings->model.router_z_loss);
    return OK;
}

/* Compares model.tokenizer with that of model.from, which `own` has or else gets if there is one.
 */
static void compare_tokenizers(struct model_source *own, struct tokenizer **named,
                               const struct architecture *a, const struct grid *grid,
                               const struct settings *settings) {
    const char *from = settings->model.from;
    const enum location location = model_source_locate(grid, from);
    if (!own->tokenizer && (location == LOCATION_FOLDER || location == LOCATION_HUB)) {
        log_enable(false);
        const status opened = model_source_replace_tokenizer(own, grid, from, false);
        log_enable(grid_is_leader(grid));
        if (opened.code != STATUS_OK) return;
    }
    if (!own->tokenizer) return;
    /* Of two with the same ids, the model's own knows how its targets were written. */
    if (tokenizer_fingerprint(own->tokenizer) == tokenizer_fingerprint(*named)) {
        struct tokenizer *unused = *named;
        *named = own->tokenizer;
        own->tokenizer = unused;
    }
    if (!tokenizer_shares_ids(own->tokenizer, *named))
        log_warning("%s: model.tokenizer gives other ids than the tokenizer that %s was trained "
                    "with, so each token gets another's embedding.\nLeave model.tokenizer out, or "
                    "start the embedding afresh with model.load_skip = [\"%s\", \"%s\"].",
                    settings_place(settings, "model.tokenizer"), from,
                    architecture_tables(a)->embedding,
                    a->tied && a->has_decoder_embedding ? architecture_tables(a)->decoder
                                                        : architecture_tables(a)->head);
}

static void warn_of_spare_rows(const struct model_source *model, const struct settings *settings) {
    enum { MOST_PADDING = 256 };
    const int32_t entries = tokenizer_size(model->tokenizer), rows = model->architecture.vocab_size;
    if (settings->model.vocab_size == SETTING_UNSET && rows - entries > MOST_PADDING)
        log_warning("%s: the preset has %d rows in its embedding, but the tokenizer has only %d "
                    "entries, and the spare rows cost time and memory.\nSet model.vocab_size = %d.",
                    settings_place(settings, "model.tokenizer"), rows, entries, entries);
}

static status choose_tokenizer(struct model_source *model, const struct grid *grid,
                               const char *name, const struct settings *settings, bool refresh) {
    AUTO(model_source_close)
    struct model_source own = {.tokenizer = name ? model->tokenizer : NULL};
    if (name) model->tokenizer = NULL;
    if (name)
        TRY(status_within(model_source_replace_tokenizer(model, grid, name, refresh),
                          "%s: model.tokenizer", settings_place(settings, "model.tokenizer")));
    const bool has_new_rows =
        !warm_start_loads(settings, architecture_tables(&model->architecture)->embedding);
    if (name && has_new_rows) {
        model->architecture.end_id = tokenizer_end_id(model->tokenizer);
        model->architecture.more_end_ids = (struct end_ids){0};
        model->architecture.start_id = tokenizer_decoder_start_id(model->tokenizer);
        model->architecture.pad_id = tokenizer_pad_id(model->tokenizer);
    }
    TRY(status_within(model_source_check_vocabulary(model, has_new_rows), "%s",
                      settings_place(settings, name ? "model.tokenizer" : "model.from")));
    TRY(status_within(add_tokens(model, settings), "%s: model.add_tokens",
                      settings_place(settings, "model.add_tokens")));
    if (name && !has_new_rows)
        compare_tokenizers(&own, &model->tokenizer, &model->architecture, grid, settings);
    if (settings->model.preset) warn_of_spare_rows(model, settings);
    return OK;
}

static int count_threads(const struct grid *grid, const struct settings *settings) {
    const int cores = cores_per_rank(grid);
    return settings->run.threads == SETTING_UNSET ? cores : (int)settings->run.threads;
}

status model_source_configure(struct model_source *out, const struct grid *grid,
                              const struct settings *settings,
                              struct model_source_options options) {
    if (!settings->model.preset && !settings->model.from)
        return settings_refuse(settings, "model.from",
                               "no model is named. Under [model], set from = "
                               "\"google-t5/t5-small\", say, or a preset for random weights.");
    const char *tokenizer = settings->model.tokenizer;
    const int threads = count_threads(grid, settings);
    if (settings->model.preset) TRY(open_preset(out, &tokenizer, settings, threads));
    if (settings_are_contrastive(settings))
        contrastive_configure_model(out, settings);
    else
        model_source_add_decoder(out, settings);
    TRY(model_source_apply_rates(&out->architecture, settings));
    if (!options.without_arrays && !options.is_reopened)
        TRY(model_source_check_tensors(out, settings));
    TRY(warm_start_reshape(out, settings, threads));
    if (!options.without_tokenizer)
        TRY(choose_tokenizer(out, grid, tokenizer, settings, options.refresh));
    if (options.without_arrays) return OK;
    const struct named_paths *arrays = &settings->model.arrays;
    TRY(grid_agree(grid, arrays_add(&out->weights, &out->architecture, &arrays->names,
                                    &arrays->paths, settings_place(settings, "model.arrays"))));
    return grid_compare_files(grid, &arrays->paths, "model.arrays");
}
