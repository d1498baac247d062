/* model_source.c: finds out what kind of model a name stands for, and opens it. */
#include "weights/model_source.h"

#include "base/files.h"
#include "base/log.h"
#include "checkpoint/directory.h"
#include "grid/compare.h"
#include "io/hub/hub.h"
#include "io/tensors/shard_index.h"
#include "weights/compare.h"
#include "weights/finetune.h"
#include "weights/hf/folder.h"
#include "weights/peft/peft.h"
#include "weights/t5x/t5x.h"
#include "weights/warm_start.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STACKED_ADAPTERS = 16 };

static status fetch(char **folder, const struct grid *grid, const char *name, enum hub_need need,
                    bool refresh) {
    TRY(grid_agree_patiently(grid,
                             grid_is_leader(grid) ? hub_fetch(folder, name, need, refresh) : OK));
    grid_broadcast_string(grid, folder);
    path_await(*folder);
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

static enum location location_of(const char *name) {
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
    return location;
}

static enum location locate(const struct grid *grid, const char *name) {
    enum location location = grid_is_leader(grid) ? location_of(name) : LOCATION_NONE;
    grid_broadcast(grid, &location, sizeof location);
    return location;
}

static status read_checkpoint(struct model_source *out, const char *path) {
    struct checkpoint_header header;
    TRY(checkpoint_read_header(&header, path));
    *out = (struct model_source){.architecture = header.architecture,
                                 .adapter = header.adapter,
                                 .tokenizer = header.tokenizer,
                                 .progress = header.progress,
                                 .settings = header.settings};
    snprintf(out->description, sizeof out->description, "%s", path);
    snprintf(out->hub_commit, sizeof out->hub_commit, "%s", header.progress.hub_commit);
    return checkpoint_open_weights(&out->weights, path);
}

status model_source_open_checkpoint(struct model_source *out, const struct grid *grid,
                                    const char *path) {
    *out = (struct model_source){0};
    return grid_agree(grid, read_checkpoint(out, path));
}

static status open_merged_checkpoint(struct model_source *out, const struct grid *grid,
                                     const char *path, struct model_source_options options) {
    TRY(model_source_open_checkpoint(out, grid, path));
    out->depth = options.depth;
    TRY(model_source_add_base(out, grid, NULL));
    finetune_merge(out);
    return OK;
}

static status open_run(struct model_source *out, const struct grid *grid, const char *run,
                       struct model_source_options options) {
    char *path = NULL;
    bool is_best;
    TRY(checkpoint_dir_best(grid, &path, &is_best, run));
    if (!path)
        return fail(STATUS_BAD_INPUT, "%s: this run has no checkpoint. Train it first%s.", run,
                    folder_holds(run, "model") ? ", or name its model/ folder" : "");
    const status opened = open_merged_checkpoint(out, grid, path, options);
    free(path);
    return opened;
}

static status open_tokenizer(struct model_source *source, const struct grid *grid,
                             const char *name) {
    tokenizer_close(source->tokenizer);
    source->tokenizer = NULL;
    TRY(grid_agree(grid, tokenizer_open(&source->tokenizer, name)));
    return grid_compare(grid, tokenizer_fingerprint(source->tokenizer), "the tokenizer of %s",
                        name);
}

static status open_folder(struct model_source *out, const struct grid *grid, const char *folder,
                          bool with_tokenizer) {
    if (folder_holds(folder, PEFT_CONFIG_FILE))
        log_warning("%s holds both a model and an adapter, and only the model is read. For the "
                    "adapter too, set lora.from to this folder.",
                    folder);
    TRY(grid_agree(grid, folder_open(&out->weights, &out->architecture, folder)));
    TRY(model_source_compare_folder(grid, folder));
    return with_tokenizer ? open_tokenizer(out, grid, folder) : OK;
}

static status open_hub(struct model_source *out, const struct grid *grid, const char *name,
                       struct model_source_options options) {
    char *folder = NULL;
    TRY(fetch(&folder, grid, name, HUB_MODEL, options.refresh));
    snprintf(out->hub_commit, sizeof out->hub_commit, "%s", path_name(folder));
    const status opened = open_folder(out, grid, folder, !options.without_tokenizer);
    free(folder);
    return opened;
}

status model_source_replace_tokenizer(struct model_source *source, const struct grid *grid,
                                      const char *name, bool refresh) {
    char *folder = NULL;
    if (strcmp(name, "bytes") != 0 && !string_ends_with(name, ".model") &&
        locate(grid, name) == LOCATION_HUB)
        TRY(fetch(&folder, grid, name, HUB_TOKENIZER, refresh));
    const status opened = open_tokenizer(source, grid, folder ? folder : name);
    free(folder);
    return opened;
}

static status open_t5x(struct model_source *out, const struct grid *grid, const char *path,
                       struct model_source_options options) {
    TRY(grid_agree(grid, t5x_open(&out->weights, &out->architecture, path)));
    TRY(model_source_compare_t5x(grid, path));
    if (options.without_tokenizer) return OK;
    return status_within(
        model_source_replace_tokenizer(out, grid, t5x_tokenizer(&out->architecture),
                                       options.refresh),
        "%s has no tokenizer, and model.tokenizer names none, so its family's is needed", path);
}

static status open_adapters_base(struct model_source *out, const struct grid *grid,
                                 const char *folder, const struct adapter *adapter,
                                 struct model_source_options options) {
    if (!adapter->base)
        return fail(STATUS_BAD_INPUT,
                    "%s: this adapter does not name its base, or names a revision of it.\nSet "
                    "model.from to the base, and lora.from to this folder.",
                    folder);
    bool brings_tokenizer =
        !options.without_tokenizer && folder_holds(folder, "tokenizer_config.json");
    grid_broadcast(grid, &brings_tokenizer, sizeof brings_tokenizer);
    options.without_tokenizer |= brings_tokenizer;
    const status opened = model_source_open_named(out, grid, adapter->base, options);
    TRY(options.depth > 1
            ? opened
            : status_within(opened, "%s/" PEFT_CONFIG_FILE ": base_model_name_or_path", folder));
    snprintf(out->description, sizeof out->description, "%s", folder);
    if (out->architecture.tied && string_list_has(&adapter->targets, "lm_head"))
        warm_start_untie(out);
    return brings_tokenizer ? open_tokenizer(out, grid, folder) : OK;
}

static status open_adapter(struct model_source *out, const struct grid *grid, const char *folder,
                           struct model_source_options options) {
    struct adapter adapter = {0};
    struct weight_reader *tensors;
    status opened = grid_agree(grid, peft_open(&tensors, &adapter, folder));
    if (opened.code == STATUS_OK) opened = model_source_compare_adapter(grid, folder);
    if (opened.code == STATUS_OK) opened = open_adapters_base(out, grid, folder, &adapter, options);
    if (opened.code != STATUS_OK) {
        adapter_free(&adapter);
        weights_close(tensors);
        return opened;
    }
    out->adapter = adapter;
    TRY(grid_agree(grid, finetune_attach_peft(out, tensors)));
    finetune_merge(out);
    return OK;
}

status model_source_open_named(struct model_source *out, const struct grid *grid, const char *model,
                               struct model_source_options options) {
    *out = (struct model_source){0};
    if (++options.depth > MOST_STACKED_ADAPTERS)
        return fail(STATUS_BAD_INPUT,
                    "%s: adapters lead from base to base in a circle, or more than %d deep. Name a "
                    "model as the base.",
                    model, MOST_STACKED_ADAPTERS);
    snprintf(out->description, sizeof out->description, "%s", model);
    switch (locate(grid, model)) {
    case LOCATION_HUB: return open_hub(out, grid, model, options);
    case LOCATION_FOLDER: return open_folder(out, grid, model, !options.without_tokenizer);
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

status model_source_check_vocabulary(const struct model_source *source, bool may_grow) {
    const int32_t entries = tokenizer_size(source->tokenizer);
    if (entries <= source->architecture.vocab_size) return OK;
    return fail(STATUS_BAD_INPUT,
                "the tokenizer has %d entries, but the model has only %d rows.\n%s", entries,
                source->architecture.vocab_size,
                may_grow ? "Raise model.vocab_size, or choose a smaller model.tokenizer."
                         : "Use the tokenizer that the model was trained with.");
}

status model_source_open(struct model_source *out, const struct grid *grid, const char *model) {
    TRY(model_source_open_named(out, grid, model, (struct model_source_options){0}));
    return status_within(model_source_check_vocabulary(out, false), "%s", model);
}

void model_source_close(struct model_source *source) {
    weights_close(source->weights);
    tokenizer_close(source->tokenizer);
    tuning_free(&source->tuning);
    adapter_free(&source->adapter);
    free(source->settings);
    *source = (struct model_source){0};
}
