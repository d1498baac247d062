#include "store/source.h"

#include "base/files.h"
#include "format/hub.h"
#include "store/folder.h"
#include "store/grown.h"
#include "store/shelf.h"
#include "store/tuned.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool holds(const char *folder, const char *name) {
    char *path = path_join(folder, name);
    const bool exists = path_exists(path);
    free(path);
    return exists;
}

static status fetch(char **folder, const struct grid *grid, const char *name, enum hub_need need,
                    bool refresh) {
    TRY(grid_agree_patiently(grid,
                             grid_is_leader(grid) ? hub_fetch(folder, name, need, refresh) : OK));
    grid_broadcast_string(grid, folder);
    return OK;
}

/* The leader decides what a name means, so that ranks with different views still agree. */
enum location { LOCATION_NONE, LOCATION_HUB, LOCATION_FOLDER, LOCATION_RUN, LOCATION_FILE };

static enum location locate(const struct grid *grid, const char *name) {
    enum location location = LOCATION_FILE;
    if (!path_exists(name))
        location =
            hub_is_name(name) && !string_ends_with(name, ".h5") ? LOCATION_HUB : LOCATION_NONE;
    else if (path_is_folder(name))
        location = holds(name, "config.json") || !holds(name, "settings.toml") ? LOCATION_FOLDER
                                                                               : LOCATION_RUN;
    grid_broadcast(grid, &location, sizeof location);
    return location;
}

static status read_checkpoint(struct source *out, struct checkpoint_header *header,
                              const char *path) {
    TRY(checkpoint_read_header(header, path));
    out->architecture = header->architecture;
    out->tokenizer = header->tokenizer;
    header->tokenizer = NULL;
    snprintf(out->description, sizeof out->description, "%s", path);
    snprintf(out->hub_commit, sizeof out->hub_commit, "%s", header->progress.hub_commit);
    return checkpoint_open_weights(&out->weights, path);
}

status source_open_checkpoint(struct source *out, struct checkpoint_header *header,
                              const struct grid *grid, const char *path) {
    *out = (struct source){0};
    struct checkpoint_header unwanted = {0};
    const status read = read_checkpoint(out, header ? header : &unwanted, path);
    checkpoint_header_free(&unwanted);
    return grid_agree(grid, read);
}

static status open_run(struct source *out, const struct grid *grid, const char *run) {
    char *path = NULL;
    bool is_best;
    TRY(shelf_best(grid, &path, &is_best, run));
    if (!path)
        return fail(STATUS_BAD_INPUT, "%s: this run has no checkpoint. Train it first%s.", run,
                    holds(run, "model") ? ", or name its model/ folder" : "");
    const status opened = source_open_checkpoint(out, NULL, grid, path);
    free(path);
    return opened;
}

static status open_folder(struct source *out, const char *folder, bool with_tokenizer) {
    TRY(folder_open(&out->weights, &out->architecture, folder));
    return with_tokenizer ? tokenizer_open(&out->tokenizer, folder) : OK;
}

static status open_hub(struct source *out, const struct grid *grid, const char *name,
                       struct source_options options) {
    char *folder = NULL;
    TRY(fetch(&folder, grid, name, HUB_MODEL, options.refresh));
    snprintf(out->hub_commit, sizeof out->hub_commit, "%s", path_name(folder));
    const status opened = open_folder(out, folder, !options.without_tokenizer);
    free(folder);
    return grid_agree(grid, opened);
}

static status open_model(struct source *out, const struct grid *grid, const char *model,
                         struct source_options options) {
    *out = (struct source){0};
    snprintf(out->description, sizeof out->description, "%s", model);
    switch (locate(grid, model)) {
    case LOCATION_HUB: return open_hub(out, grid, model, options);
    case LOCATION_FOLDER:
        return grid_agree(grid, open_folder(out, model, !options.without_tokenizer));
    case LOCATION_RUN: return open_run(out, grid, model);
    case LOCATION_FILE:
        if (!string_ends_with(model, ".h5"))
            return fail(STATUS_BAD_INPUT,
                        "%s: this is not a checkpoint (.h5). For a Hugging Face "
                        "model, name the folder that holds config.json.",
                        model);
        TRY(checkpoint_verify(grid, model));
        return source_open_checkpoint(out, NULL, grid, model);
    default:
        return fail(STATUS_BAD_INPUT,
                    "%s: there is no such folder or file. Name a Hugging Face folder, a run, a "
                    "checkpoint, or a hub model such as google-t5/t5-small.",
                    model);
    }
}

static status check_vocabulary(const struct source *source, bool is_preset) {
    const int32_t entries = tokenizer_size(source->tokenizer);
    if (entries <= source->architecture.vocab_size) return OK;
    return fail(STATUS_BAD_INPUT,
                "the tokenizer has %d entries, but the model has only %d rows.\n%s", entries,
                source->architecture.vocab_size,
                is_preset ? "Raise model.vocab_size, or choose a smaller model.tokenizer."
                          : "Use the tokenizer that the model was trained with.");
}

status source_open(struct source *out, const struct grid *grid, const char *model) {
    TRY(open_model(out, grid, model, (struct source_options){0}));
    return status_within(check_vocabulary(out, false), "%s", model);
}

static void override_size(int32_t *size, int64_t setting) {
    if (setting != SETTING_UNSET) *size = (int32_t)setting;
}

static status open_preset(struct source *out, const char **tokenizer,
                          const struct settings *settings, int threads) {
    struct architecture *a = &out->architecture;
    const char *own_tokenizer = architecture_preset(a, settings->model.preset);
    if (!*tokenizer) *tokenizer = own_tokenizer;
    if (!own_tokenizer) {
        struct buffer names = {0};
        architecture_list_presets(&names);
        const status refused =
            settings_refuse(settings, "model.preset", "there is no preset \"%s\".\nChoose from %s.",
                            settings->model.preset, names.bytes);
        buffer_free(&names);
        return refused;
    }
    override_size(&a->d_model, settings->model.d_model);
    override_size(&a->d_ff, settings->model.d_ff);
    override_size(&a->d_kv, settings->model.d_kv);
    override_size(&a->heads, settings->model.heads);
    override_size(&a->encoder_layers, settings->model.encoder_layers);
    override_size(&a->decoder_layers, settings->model.decoder_layers);
    override_size(&a->vocab_size, settings->model.vocab_size);
    override_size(&a->experts, settings->model.experts);
    for (enum stack stack = STACK_ENCODER; stack < STACK_COUNT && a->experts; stack++)
        a->sparse_layers[stack] = architecture_layers(a, stack) / 2;
    out->weights = weights_fresh((uint64_t)settings->run.seed, threads > 1 ? threads : 1);
    snprintf(out->description, sizeof out->description, "%s with fresh weights",
             settings->model.preset);
    return OK;
}

static status replace_tokenizer(struct source *source, const struct grid *grid, const char *name,
                                bool refresh) {
    char *folder = NULL;
    if (strcmp(name, "bytes") != 0 && !string_ends_with(name, ".model") &&
        locate(grid, name) == LOCATION_HUB)
        TRY(fetch(&folder, grid, name, HUB_TOKENIZER, refresh));
    tokenizer_close(source->tokenizer);
    source->tokenizer = NULL;
    const status opened = tokenizer_open(&source->tokenizer, folder ? folder : name);
    free(folder);
    return grid_agree(grid, opened);
}

static status add_tokens(struct source *source, const struct settings *settings) {
    int32_t *rows = &source->architecture.vocab_size;
    const struct growth growth = {.old_rows = *rows,
                                  .trained_rows = tokenizer_size(source->tokenizer),
                                  .seed = (uint64_t)settings->run.seed};
    TRY(tokenizer_add_tokens(&source->tokenizer, &settings->model.add_tokens));
    if (tokenizer_size(source->tokenizer) <= *rows) return OK;
    if (settings->model.vocab_size != SETTING_UNSET) return check_vocabulary(source, true);
    *rows = tokenizer_size(source->tokenizer);
    /* Fresh weights have whatever rows they are asked for. */
    if (!settings->model.preset) source->weights = weights_grown(source->weights, growth);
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

status source_apply_rates(struct architecture *a, const struct settings *settings) {
    override_rate(&a->dropout, settings->model.dropout);
    if (a->family != FAMILY_SWITCH) return refuse_switch_settings(settings);
    override_size(&a->expert_capacity, settings->model.expert_capacity);
    override_rate(&a->router_jitter, settings->model.router_jitter);
    override_rate(&a->router_aux_loss, settings->model.router_aux_loss);
    override_rate(&a->router_z_loss, settings->model.router_z_loss);
    return OK;
}

static status open_base(struct source *out, const struct grid *grid,
                        const struct settings *settings, struct source_options options) {
    *out = (struct source){0};
    const char *tokenizer = settings->model.tokenizer;
    if (settings->model.preset) {
        TRY(open_preset(out, &tokenizer, settings, options.threads));
    } else if (settings->model.from) {
        struct source_options own = options;
        own.without_tokenizer |= tokenizer != NULL;
        TRY(status_within(open_model(out, grid, settings->model.from, own), "%s",
                          settings_place(settings, "model.from")));
    } else {
        return settings_refuse(settings, "model.from",
                               "no model is named. Under [model], set from = "
                               "\"google-t5/t5-small\", say, or a preset for fresh weights.");
    }
    TRY(source_apply_rates(&out->architecture, settings));
    if (options.without_tokenizer) return OK;
    if (tokenizer)
        TRY(status_within(replace_tokenizer(out, grid, tokenizer, options.refresh),
                          "%s: model.tokenizer", settings_place(settings, "model.tokenizer")));
    if (settings->model.preset) out->architecture.end_id = tokenizer_end_id(out->tokenizer);
    TRY(status_within(check_vocabulary(out, settings->model.preset != NULL), "%s",
                      settings_place(settings, tokenizer ? "model.tokenizer" : "model.from")));
    return status_within(add_tokens(out, settings), "%s: model.add_tokens",
                         settings_place(settings, "model.add_tokens"));
}

status source_open_settings(struct source *out, const struct grid *grid,
                            const struct settings *settings, struct source_options options) {
    TRY(open_base(out, grid, settings, options));
    TRY(tuned_add_adapter(out, settings));
    return tuned_freeze(out, settings);
}

void source_close(struct source *source) {
    weights_close(source->weights);
    tokenizer_close(source->tokenizer);
    tuning_free(&source->tuning);
    source->weights = NULL;
    source->tokenizer = NULL;
}
