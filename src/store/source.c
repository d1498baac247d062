#include "store/source.h"

#include "base/files.h"
#include "base/log.h"
#include "format/hub.h"
#include "format/shard_index.h"
#include "store/arrays.h"
#include "store/folder.h"
#include "store/grown.h"
#include "store/naming.h"
#include "store/peft.h"
#include "store/shelf.h"
#include "store/t5x.h"
#include "store/tuned.h"
#include "store/warm.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STACKED_ADAPTERS = 16 };

static status fetch(char **folder, const struct grid *grid, const char *name, enum hub_need need,
                    bool refresh) {
    TRY(grid_agree_patiently(grid,
                             grid_is_leader(grid) ? hub_fetch(folder, name, need, refresh) : OK));
    grid_broadcast_string(grid, folder);
    return OK;
}

/* People save a config.json beside an adapter too. */
static bool is_adapter(const char *folder) {
    for (int i = 0; i < WEIGHTS_NAME_COUNT; i++)
        if (folder_holds(folder, weights_names[i])) return false;
    return folder_holds(folder, PEFT_CONFIG_FILE);
}

/* The leader decides what a name means, so that ranks with different views still agree. */
enum location {
    LOCATION_NONE,
    LOCATION_HUB,
    LOCATION_FOLDER,
    LOCATION_ADAPTER,
    LOCATION_T5X,
    LOCATION_RUN,
    LOCATION_FILE
};

static enum location locate(const struct grid *grid, const char *name) {
    enum location location = LOCATION_FILE;
    if (!path_exists(name))
        location =
            hub_is_name(name) && !string_ends_with(name, ".h5") ? LOCATION_HUB : LOCATION_NONE;
    else if (is_adapter(name))
        location = LOCATION_ADAPTER;
    else if (t5x_is_checkpoint(name))
        location = LOCATION_T5X;
    else if (path_is_folder(name))
        location = folder_holds(name, "config.json") || !folder_holds(name, "settings.toml")
                       ? LOCATION_FOLDER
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
    out->adapter = header->adapter;
    header->adapter = (struct adapter){0};
    snprintf(out->description, sizeof out->description, "%s", path);
    snprintf(out->hub_commit, sizeof out->hub_commit, "%s", header->progress.hub_commit);
    return checkpoint_open_weights(&out->weights, path);
}

status source_open_checkpoint(struct source *out, struct checkpoint_header *header,
                              const struct grid *grid, const char *path) {
    *out = (struct source){0};
    return grid_agree(grid, read_checkpoint(out, header, path));
}

static status open_merged_checkpoint(struct source *out, const struct grid *grid, const char *path,
                                     struct source_options options) {
    struct checkpoint_header header = {0};
    status opened = source_open_checkpoint(out, &header, grid, path);
    if (opened.code == STATUS_OK) opened = source_add_base(out, grid, &header, NULL, options);
    checkpoint_header_free(&header);
    if (opened.code == STATUS_OK) tuned_merge(out);
    return opened;
}

static status open_run(struct source *out, const struct grid *grid, const char *run,
                       struct source_options options) {
    char *path = NULL;
    bool is_best;
    TRY(shelf_best(grid, &path, &is_best, run));
    if (!path)
        return fail(STATUS_BAD_INPUT, "%s: this run has no checkpoint. Train it first%s.", run,
                    folder_holds(run, "model") ? ", or name its model/ folder" : "");
    const status opened = open_merged_checkpoint(out, grid, path, options);
    free(path);
    return opened;
}

static status open_folder(struct source *out, const char *folder, bool with_tokenizer) {
    if (folder_holds(folder, PEFT_CONFIG_FILE))
        log_warning("%s holds both a model and an adapter, and only the model is read. For the "
                    "adapter too, set lora.from to this folder.",
                    folder);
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

static status open_t5x(struct source *out, const struct grid *grid, const char *path,
                       struct source_options options) {
    TRY(grid_agree(grid, t5x_open(&out->weights, &out->architecture, path)));
    if (options.without_tokenizer) return OK;
    return status_within(
        replace_tokenizer(out, grid, t5x_tokenizer(&out->architecture), options.refresh),
        "%s has no tokenizer, and model.tokenizer names none, so its family's is needed", path);
}

static status open_model(struct source *out, const struct grid *grid, const char *model,
                         struct source_options options);

static status open_adapters_base(struct source *out, const struct grid *grid, const char *folder,
                                 const struct adapter *adapter, struct source_options options) {
    if (!adapter->base)
        return fail(STATUS_BAD_INPUT,
                    "%s: this adapter does not name its base, or names a revision of it.\nSet "
                    "model.from to the base, and lora.from to this folder.",
                    folder);
    bool brings_tokenizer =
        !options.without_tokenizer && folder_holds(folder, "tokenizer_config.json");
    grid_broadcast(grid, &brings_tokenizer, sizeof brings_tokenizer);
    options.without_tokenizer |= brings_tokenizer;
    const status opened = open_model(out, grid, adapter->base, options);
    TRY(options.depth > 1
            ? opened
            : status_within(opened, "%s/" PEFT_CONFIG_FILE ": base_model_name_or_path", folder));
    snprintf(out->description, sizeof out->description, "%s", folder);
    if (out->architecture.tied && string_list_has(&adapter->targets, "lm_head")) warm_untie(out);
    if (!brings_tokenizer) return OK;
    tokenizer_close(out->tokenizer);
    out->tokenizer = NULL;
    return grid_agree(grid, tokenizer_open(&out->tokenizer, folder));
}

static status open_adapter(struct source *out, const struct grid *grid, const char *folder,
                           struct source_options options) {
    struct adapter adapter = {0};
    struct weights *tensors;
    status opened = grid_agree(grid, peft_open(&tensors, &adapter, folder));
    if (opened.code == STATUS_OK) opened = open_adapters_base(out, grid, folder, &adapter, options);
    if (opened.code != STATUS_OK) {
        adapter_free(&adapter);
        weights_close(tensors);
        return opened;
    }
    out->adapter = adapter;
    TRY(grid_agree(grid, tuned_attach_peft(out, tensors)));
    tuned_merge(out);
    return OK;
}

static status open_model(struct source *out, const struct grid *grid, const char *model,
                         struct source_options options) {
    *out = (struct source){0};
    if (++options.depth > MOST_STACKED_ADAPTERS)
        return fail(STATUS_BAD_INPUT,
                    "%s: adapters lead from base to base in a circle, or more than %d deep. Name a "
                    "model as the base.",
                    model, MOST_STACKED_ADAPTERS);
    snprintf(out->description, sizeof out->description, "%s", model);
    switch (locate(grid, model)) {
    case LOCATION_HUB: return open_hub(out, grid, model, options);
    case LOCATION_FOLDER:
        return grid_agree(grid, open_folder(out, model, !options.without_tokenizer));
    case LOCATION_T5X: return open_t5x(out, grid, model, options);
    case LOCATION_RUN: return open_run(out, grid, model, options);
    case LOCATION_ADAPTER: return open_adapter(out, grid, model, options);
    case LOCATION_FILE:
        if (!string_ends_with(model, ".h5"))
            return fail(STATUS_BAD_INPUT,
                        "%s: this is not a checkpoint (.h5). For a Hugging Face "
                        "model, name the folder that holds config.json.",
                        model);
        TRY(checkpoint_verify(grid, model));
        return open_merged_checkpoint(out, grid, model, options);
    default:
        return fail(STATUS_BAD_INPUT,
                    "%s: there is no such folder or file. Name a Hugging Face folder, a run, a "
                    "checkpoint, or a hub model such as google-t5/t5-small.",
                    model);
    }
}

static status check_vocabulary(const struct source *source, bool may_grow) {
    const int32_t entries = tokenizer_size(source->tokenizer);
    if (entries <= source->architecture.vocab_size) return OK;
    return fail(STATUS_BAD_INPUT,
                "the tokenizer has %d entries, but the model has only %d rows.\n%s", entries,
                source->architecture.vocab_size,
                may_grow ? "Raise model.vocab_size, or choose a smaller model.tokenizer."
                         : "Use the tokenizer that the model was trained with.");
}

status source_open(struct source *out, const struct grid *grid, const char *model) {
    TRY(open_model(out, grid, model, (struct source_options){0}));
    return status_within(check_vocabulary(out, false), "%s", model);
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
    out->is_altered = true;
    out->weights = weights_fresh((uint64_t)settings->run.seed, threads);
    snprintf(out->description, sizeof out->description, "%s with fresh weights",
             settings->model.preset);
    return OK;
}

static status add_tokens(struct source *source, const struct settings *settings) {
    int32_t *rows = &source->architecture.vocab_size;
    const struct growth growth = {.old_rows = *rows,
                                  .trained_rows = tokenizer_size(source->tokenizer),
                                  .seed = (uint64_t)settings->run.seed};
    TRY(tokenizer_add_tokens(&source->tokenizer, &settings->model.add_tokens));
    source->has_new_tokens = tokenizer_size(source->tokenizer) > growth.trained_rows;
    if (tokenizer_size(source->tokenizer) <= *rows) return OK;
    if (settings->model.vocab_size != SETTING_UNSET) return check_vocabulary(source, true);
    *rows = tokenizer_size(source->tokenizer);
    source->is_altered = true;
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
    if (settings->model.expert_capacity != SETTING_UNSET)
        a->expert_capacity = (int32_t)settings->model.expert_capacity;
    override_rate(&a->router_jitter, settings->model.router_jitter);
    override_rate(&a->router_aux_loss, settings->model.router_aux_loss);
    override_rate(&a->router_z_loss, settings->model.router_z_loss);
    return OK;
}

static status choose_tokenizer(struct source *source, const struct grid *grid, const char *name,
                               const struct settings *settings, bool refresh) {
    if (name)
        TRY(status_within(replace_tokenizer(source, grid, name, refresh), "%s: model.tokenizer",
                          settings_place(settings, "model.tokenizer")));
    const bool has_new_rows = !warm_loads(settings, EMBEDDING_NAME);
    if (name && has_new_rows) source->architecture.end_id = tokenizer_end_id(source->tokenizer);
    TRY(status_within(check_vocabulary(source, has_new_rows), "%s",
                      settings_place(settings, name ? "model.tokenizer" : "model.from")));
    return status_within(add_tokens(source, settings), "%s: model.add_tokens",
                         settings_place(settings, "model.add_tokens"));
}

status source_open_base(struct source *out, const struct grid *grid,
                        const struct settings *settings, struct source_options options) {
    *out = (struct source){0};
    const char *tokenizer = settings->model.tokenizer;
    const int threads = options.threads > 1 ? options.threads : 1;
    if (settings->model.preset) {
        TRY(open_preset(out, &tokenizer, settings, threads));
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
    TRY(warm_reshape(out, settings, threads));
    if (!options.without_tokenizer)
        TRY(choose_tokenizer(out, grid, tokenizer, settings, options.refresh));
    if (options.without_arrays) return OK;
    return grid_agree(grid, arrays_add(&out->weights, &out->architecture, settings));
}

status source_open_settings(struct source *out, const struct grid *grid,
                            const struct settings *settings, struct source_options options) {
    TRY(source_open_base(out, grid, settings, options));
    TRY(grid_agree(grid, tuned_add_adapter(out, settings)));
    if (out->adapter.rank) source_name_base(&out->adapter, out);
    return tuned_apply(out, settings);
}

void source_close(struct source *source) {
    weights_close(source->weights);
    tokenizer_close(source->tokenizer);
    tuning_free(&source->tuning);
    adapter_free(&source->adapter);
    source->weights = NULL;
    source->tokenizer = NULL;
}
