/* open.c: opens a model by name or by its settings. These functions recurse, because the base of a
 * LoRA adapter is a model too, and may itself be an adapter. */
#include "weights/model_source.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/stop.h"
#include "checkpoint/directory.h"
#include "weights/decoding.h"
#include "weights/finetune.h"
#include "weights/hf/manifest_file.h"
#include "weights/kept_base.h"
#include "weights/peft/peft.h"
#include "weights/transform/fingerprint.h"
#include "weights/transform/naming.h"
#include "weights/warm_start.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STACKED_ADAPTERS = 16 };

static bool is_same_folder(const char *a, const char *b) {
    if (!a || !b) return false;
    AUTO_FREE char *left = path_absolute(a), *right = path_absolute(b);
    return strcmp(left, right) == 0;
}

/* ---- A LoRA checkpoint holds no model, so its base is found again and checked ---- */

/* Records in the adapter what `base` is called, if it has a name. */
static void name_base(struct adapter *adapter, const struct model_source *base) {
    free(adapter->base);
    const char *name = base->description;
    adapter->base = base->is_altered    ? NULL
                    : path_exists(name) ? path_absolute(name)
                                        : string_copy(name);
}

static status open_same_base(struct model_source *base, const struct model_source *model,
                             const struct grid *grid, const struct settings *settings,
                             bool as_release_0_1) {
    /* The checkpoint has the tokenizer. The base's only tells which rows were added. */
    const struct model_source_options options = {
        .without_tokenizer = as_release_0_1 && !settings->model.add_tokens.count,
        .is_reopened = true,
        .as_release_0_1 = as_release_0_1,
        .depth = model->depth};
    TRY(model_source_open_base(base, grid, settings, options));
    warm_start_untie(base, &model->architecture);
    uint64_t fingerprint;
    TRY(fingerprint_model(&fingerprint, grid, base->weights, &base->architecture, NULL));
    if (fingerprint == model->train_state.base_fingerprint) return OK;
    return fail(STATUS_BAD_INPUT, "%s%s now gives other weights.", base->description,
                base->is_altered ? ", with run.seed and the settings under [model]," : "");
}

/* The fingerprint tells which reading of a folder is the base. A base that is itself a checkpoint
 * has settled that by its own. */
static status find_base(struct model_source *base, const struct model_source *model,
                        const struct grid *grid, const struct settings *settings) {
    const status opened = open_same_base(base, model, grid, settings, false);
    bool may_be_older = opened.code == STATUS_BAD_INPUT && settings->model.from && !base->settings;
    grid_broadcast(grid, &may_be_older, sizeof may_be_older);
    if (!may_be_older) return opened;
    model_source_close(base);
    if (open_same_base(base, model, grid, settings, true).code != STATUS_OK) return opened;
    base->is_altered = true;
    log_info("The base is %s as release 0.1 read it: with no adapter beside it, and one embedding.",
             base->description);
    return OK;
}

static status refuse_base(const struct model_source *model, status cause, const char *kept) {
    const struct train_state *train_state = &model->train_state;
    if (kept)
        return fail(cause.code,
                    "%s holds only a LoRA adapter, and its base is gone or has changed: %.400s\n"
                    "The run has kept its base: set model.from = \"%s\", and resume or evaluate "
                    "with --weights best. A finished run's model/ folder needs no base.",
                    model->description, cause.message, kept);
    return fail(
        cause.code,
        "%s holds only a LoRA adapter, and its base is gone or has changed: %.400s\nPut back "
        "%.200s%s%s as it was. If it has moved, set model.from to the new place, and resume "
        "or evaluate with --weights best. A finished run's model/ folder needs no base.",
        model->description, cause.message, train_state->origin,
        train_state->hub_commit[0] ? " at commit " : "", train_state->hub_commit);
}

/* In the folder that the checkpoint is in; or for one that was taken from there, in its first. */
static char *find_kept_base(const struct model_source *model, const struct grid *grid,
                            const struct settings *stored) {
    AUTO_FREE char *path = path_absolute(model->description), *folder = path_parent(path);
    AUTO_FREE char *output = path_parent(folder);
    const bool is_in_run = strcmp(path_name(folder), "checkpoints") == 0;
    char *kept =
        grid_is_leader(grid) ? kept_base_find(is_in_run ? output : stored->run.output) : NULL;
    grid_broadcast_string(grid, &kept);
    return kept;
}

/* Any other model at model.from is the user's doing, and may be meant for a new run. */
static status open_kept_base(struct model_source *base, const struct model_source *model,
                             const struct grid *grid, struct settings settings,
                             const struct settings *stored, status cause) {
    AUTO_FREE char *kept = find_kept_base(model, grid, stored);
    const char *from = settings.model.from;
    bool stands_in = grid_is_leader(grid) && kept && is_same_folder(from, stored->model.from) &&
                     kept_base_is_superseded(kept, from);
    TRY(grid_agree_patiently(grid, stop_check()));
    grid_broadcast(grid, &stands_in, sizeof stands_in);
    if (!stands_in) return refuse_base(model, cause, kept);
    model_source_close(base);
    settings.model.from = kept;
    const status opened = find_base(base, model, grid, &settings);
    if (opened.code != STATUS_OK) return refuse_base(model, opened, NULL);
    log_info("%s has changed since this LoRA run began, so the base is the one kept in %s.", from,
             kept);
    return OK;
}

static status add_base(struct model_source *model, const struct grid *grid,
                       const struct settings *settings, const struct settings *stored) {
    AUTO(model_source_close) struct model_source base = {0};
    const status opened = find_base(&base, model, grid, settings);
    if (opened.code == STATUS_STOPPED) return opened;
    if (opened.code != STATUS_OK)
        TRY(open_kept_base(&base, model, grid, *settings, stored, opened));
    struct weight_reader *adapters = model->weights;
    model->weights = base.weights;
    base.weights = NULL;
    finetune_attach(model, adapters);
    name_base(&model->adapter, &base);
    return OK;
}

status model_source_add_base(struct model_source *model, const struct grid *grid,
                             const struct settings *settings) {
    if (!model->adapter.rank) return OK;
    struct settings *stored;
    status result = grid_agree(grid, settings_from_toml(&stored, model->settings, "its settings"));
    if (result.code == STATUS_OK) {
        const bool names_base = settings && (settings->model.from || settings->model.preset);
        struct settings base = names_base ? *settings : *stored;
        base.model.add_characters = stored->model.add_characters; /* The run chose them. */
        if (!base.model.revision && is_same_folder(base.model.from, stored->model.from))
            base.model.revision = stored->model.revision;
        base.data = stored->data; /* These two made it an embedder, or did not. */
        base.embed = stored->embed;
        result = add_base(model, grid, &base, stored);
    } else {
        result = status_within(result, "%s", model->description);
    }
    settings_free(stored);
    return result;
}

/* ---- By name ---- */

static status open_named(struct model_source *out, const struct grid *grid, const char *model,
                         struct model_source_options options);

static status store_runs_decoding(struct model_source *model) {
    struct settings *stored;
    TRY(settings_from_toml(&stored, model->settings, model->description));
    decoding_store_in_model(model, stored);
    settings_free(stored);
    return OK;
}

static status open_merged_checkpoint(struct model_source *out, const struct grid *grid,
                                     const char *path, struct model_source_options options) {
    TRY(model_source_open_checkpoint(out, grid, path));
    out->depth = options.depth;
    TRY(model_source_add_base(out, grid, NULL));
    finetune_merge(out);
    return grid_agree(grid, store_runs_decoding(out));
}

static status open_run(struct model_source *out, const struct grid *grid, const char *run,
                       struct model_source_options options) {
    AUTO_FREE char *path = NULL;
    bool is_best;
    TRY(checkpoint_dir_best(grid, &path, &is_best, run));
    if (path) return open_merged_checkpoint(out, grid, path, options);
    AUTO_FREE char *exported = path_join(run, "model");
    if (model_source_locate(grid, exported) == LOCATION_FOLDER)
        return open_named(out, grid, exported, options);
    return fail(STATUS_BAD_INPUT, "%s: this run has no checkpoint. Train it first.", run);
}

/* The base that a run's adapter/ names may have trained on. */
static char *kept_base_of_adapter(const struct grid *grid, const char *folder) {
    AUTO_FREE char *whole = path_absolute(folder), *output = path_parent(whole);
    const bool looks = grid_is_leader(grid) && strcmp(path_name(whole), "adapter") == 0;
    char *kept = looks ? kept_base_find(output) : NULL;
    grid_broadcast_string(grid, &kept);
    return kept;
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
    options.revision = NULL; /* It was the adapter's. */
    AUTO_FREE char *kept = kept_base_of_adapter(grid, folder);
    const status opened = open_named(out, grid, kept ? kept : adapter->base, options);
    TRY(options.depth > 1
            ? opened
            : status_within(opened, "%s/" PEFT_CONFIG_FILE ": base_model_name_or_path", folder));
    snprintf(out->description, sizeof out->description, "%s", folder);
    out->train_state = (struct train_state){0}; /* The base may be a run, but this model is not. */
    return brings_tokenizer ? model_source_open_tokenizer(out, grid, folder) : OK;
}

/* As in transformers, an adapter goes on its named base, unless a model lies beside it on disk. */
static status open_adapter(struct model_source *out, const struct grid *grid, const char *folder,
                           enum location location, struct model_source_options options) {
    struct adapter adapter = {0};
    struct weight_reader *tensors;
    status opened = grid_agree(grid, peft_open(&tensors, &adapter, folder));
    if (opened.code == STATUS_OK) opened = model_source_compare_adapter(grid, folder);
    const bool names_own_repository =
        location == LOCATION_HUB && adapter.base && strcmp(adapter.base, out->description) == 0;
    if (opened.code == STATUS_OK)
        opened = location != LOCATION_ADAPTED_FOLDER && !names_own_repository
                     ? open_adapters_base(out, grid, folder, &adapter, options)
                     : model_source_open_whole(out, grid, folder, location, options);
    if (opened.code != STATUS_OK) {
        adapter_free(&adapter);
        weights_close(tensors);
        return opened;
    }
    out->adapter = adapter;
    manifest_file_carry(&out->extras, NULL); /* It told of the base. */
    out->architecture.is_encoder |= adapter.is_for_encoder;
    if (naming_target_of_head(&adapter.targets, &out->architecture))
        warm_start_untie(out, &(struct architecture){.tied = false});
    TRY(grid_agree(grid, finetune_attach_peft(out, tensors, true)));
    finetune_merge(out);
    if (location == LOCATION_ADAPTED_FOLDER && !options.is_reopened)
        log_info("%s holds a model and an adapter, so the adapter is merged in.", folder);
    return OK;
}

static status open_hub(struct model_source *out, const struct grid *grid, const char *name,
                       struct model_source_options options) {
    AUTO_FREE char *folder = NULL;
    TRY(model_source_fetch(&folder, grid, name, options));
    TRY(model_source_locate(grid, folder) == LOCATION_FOLDER || options.as_release_0_1
            ? model_source_open_whole(out, grid, folder, LOCATION_FOLDER, options)
            : open_adapter(out, grid, folder, LOCATION_HUB, options));
    snprintf(out->description, sizeof out->description, "%s", name);
    snprintf(out->hub_commit, sizeof out->hub_commit, "%s", path_name(folder));
    return OK;
}

static status open_named(struct model_source *out, const struct grid *grid, const char *model,
                         struct model_source_options options) {
    *out = (struct model_source){0};
    if (++options.depth > MOST_STACKED_ADAPTERS)
        return fail(STATUS_BAD_INPUT,
                    "%s: adapters lead from base to base in a circle, or more than %d deep. Name a "
                    "model as the base.",
                    model, MOST_STACKED_ADAPTERS);
    snprintf(out->description, sizeof out->description, "%s", model);
    enum location location = model_source_locate(grid, model);
    out->is_altered =
        location == LOCATION_ADAPTED_FOLDER && (options.without_adapter || options.as_release_0_1);
    if (out->is_altered) location = LOCATION_FOLDER;
    switch (location) {
    case LOCATION_HUB: return open_hub(out, grid, model, options);
    case LOCATION_FOLDER:
    case LOCATION_T5X: return model_source_open_whole(out, grid, model, location, options);
    case LOCATION_RUN: return open_run(out, grid, model, options);
    case LOCATION_ADAPTER:
    case LOCATION_ADAPTED_FOLDER: return open_adapter(out, grid, model, location, options);
    case LOCATION_FILE:
        if (!string_ends_with(model, ".h5"))
            return fail(STATUS_BAD_INPUT,
                        "%s: this is not a checkpoint (.h5 or .ckpt). For a Hugging Face "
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

status model_source_open(struct model_source *out, const struct grid *grid, const char *model) {
    TRY(open_named(out, grid, model, (struct model_source_options){0}));
    TRY(model_source_check_tensors(out, NULL));
    decoding_store_default_length(out);
    return status_within(model_source_check_vocabulary(out, false), "%s", model);
}

/* ---- By settings ---- */

status model_source_open_base(struct model_source *out, const struct grid *grid,
                              const struct settings *settings,
                              struct model_source_options options) {
    *out = (struct model_source){0};
    struct model_source_options own = options;
    own.without_tokenizer |= settings->model.tokenizer != NULL;
    own.revision = settings->model.revision;
    own.without_adapter = is_same_folder(settings->model.from, settings->lora.from);
    if (settings->model.from && !settings->model.preset)
        TRY(status_within(open_named(out, grid, settings->model.from, own), "%s",
                          settings_place(settings, "model.from")));
    return model_source_configure(out, grid, settings, options);
}

/* An adapter fits any model of its base's shape, and spoils all but that one. */
static void warn_of_other_base(const struct model_source *model, const struct settings *settings) {
    const char *own = model->adapter.base, *given = model->description;
    if (!own || is_same_folder(given, settings->lora.from)) return;
    AUTO_FREE char *own_path = path_absolute(own), *given_path = path_absolute(given);
    const bool is_alias =
        !path_exists(own) && !path_exists(given) &&
        (strcmp(own, path_name(given)) == 0 || strcmp(path_name(own), given) == 0);
    if (strcmp(own_path, given_path) != 0 && !is_alias)
        log_warning("%s: the adapter in %s was trained on the base %s, but is put on %s. Unless "
                    "these are the same weights, set model.from to its own base.",
                    settings_place(settings, "lora.from"), settings->lora.from, own, given);
}

status model_source_open_settings(struct model_source *out, const struct grid *grid,
                                  const struct settings *settings,
                                  struct model_source_options options) {
    *out = (struct model_source){0};
    const char *from = settings->model.from;
    if (settings->model.revision && (!from || model_source_locate(grid, from) != LOCATION_HUB))
        return settings_refuse(settings, "model.revision",
                               "model.revision is a commit on the hub, but model.from names no hub "
                               "model. Leave it out, as with model.revision=.");
    TRY(model_source_open_base(out, grid, settings, options));
    TRY(grid_agree(grid, finetune_add_adapter(out, settings)));
    if (settings->lora.from) TRY(model_source_compare_adapter(grid, settings->lora.from));
    if (settings->lora.from) warn_of_other_base(out, settings);
    if (out->adapter.rank) name_base(&out->adapter, out);
    return finetune_apply(out, settings);
}
