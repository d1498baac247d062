/* model_source.c: finds out what a name stands for, and opens the models that need no base. */
#include "weights/model_source.h"

#include "base/auto.h"
#include "base/files.h"
#include "grid/compare.h"
#include "io/hub/hub.h"
#include "io/tensors/shard_index.h"
#include "io/tensors/tensor_file.h"
#include "weights/hf/extras.h"
#include "weights/hf/folder.h"
#include "weights/hf/manifest_file.h"
#include "weights/hf/modules.h"
#include "weights/hf/passed_through.h"
#include "weights/hf/sentence_text.h"
#include "weights/peft/peft.h"
#include "weights/t5x/t5x.h"
#include "weights/transform/readers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static status fetch(char **folder, const struct grid *grid, const char *name, const char *commit,
                    enum hub_need need, bool refresh) {
    TRY(grid_agree_patiently(
        grid, grid_is_leader(grid) ? hub_fetch(folder, name, commit, need, refresh) : OK));
    grid_broadcast_string(grid, folder);
    path_await(*folder);
    return OK;
}

/* People save a config.json beside an adapter too. */
static bool has_weights(const char *folder) {
    for (int i = 0; i < WEIGHTS_NAME_COUNT; i++)
        if (folder_holds(folder, weights_names[i])) return true;
    return false;
}

static enum location location_of(const char *name) {
    enum location location = LOCATION_FILE;
    if (!path_exists(name))
        location =
            hub_is_name(name) && !string_ends_with(name, ".h5") ? LOCATION_HUB : LOCATION_NONE;
    else if (folder_holds(name, PEFT_CONFIG_FILE))
        location = has_weights(name) ? LOCATION_ADAPTED_FOLDER : LOCATION_ADAPTER;
    else if (tensor_file_is_named(name) && !path_is_folder(name))
        location = LOCATION_FOLDER;
    else if (t5x_is_checkpoint(name))
        location = LOCATION_T5X;
    else if (path_is_folder(name))
        location = folder_holds(name, "config.json") || !folder_holds(name, "settings.toml")
                       ? LOCATION_FOLDER
                       : LOCATION_RUN;
    return location;
}

/* The leader decides, so that ranks with different views of the files still agree. */
enum location model_source_locate(const struct grid *grid, const char *name) {
    enum location location = grid_is_leader(grid) ? location_of(name) : LOCATION_NONE;
    grid_broadcast(grid, &location, sizeof location);
    return location;
}

static status read_checkpoint(struct model_source *out, const char *path) {
    struct checkpoint_header header;
    TRY(checkpoint_read_header(&header, path));
    *out = (struct model_source){.architecture = header.architecture,
                                 .adapter = header.adapter,
                                 .extras = header.extras,
                                 .tokenizer = header.tokenizer,
                                 .train_state = header.train_state,
                                 .settings = header.settings};
    out->is_of_release_0_1 = !out->train_state.run_id;
    if (out->is_of_release_0_1)
        out->train_state.run_id = XXH64(out->settings, strlen(out->settings), 0);
    snprintf(out->description, sizeof out->description, "%s", path);
    snprintf(out->hub_commit, sizeof out->hub_commit, "%s", header.train_state.hub_commit);
    return checkpoint_open_weights(&out->weights, path);
}

status model_source_open_checkpoint(struct model_source *out, const struct grid *grid,
                                    const char *path) {
    *out = (struct model_source){0};
    return grid_agree(grid, read_checkpoint(out, path));
}

status model_source_open_tokenizer(struct model_source *model, const struct grid *grid,
                                   const char *name) {
    tokenizer_close(model->tokenizer);
    model->tokenizer = NULL;
    TRY(grid_agree(grid, tokenizer_open(&model->tokenizer, name)));
    return grid_compare(grid, tokenizer_fingerprint(model->tokenizer), "the tokenizer of %s", name);
}

static status open_modules(struct model_source *model, const char *folder) {
    if (!folder_holds(folder, MODULES_FILE)) return OK;
    struct weight_reader *dense;
    struct string_list names = {0};
    const status opened = modules_open(&dense, &names, &model->architecture, folder);
    model->weights = weights_overlay(model->weights, dense, names);
    TRY(opened);
    return sentence_text_load(&model->extras, folder);
}

static status open_folder(struct model_source *out, const struct grid *grid, const char *path,
                          struct model_source_options options) {
    AUTO_FREE char *folder = folder_of_model(path);
    TRY(grid_agree(grid, folder_open(&out->weights, &out->architecture, &out->missing,
                                     &out->unexpected, path, options.as_release_0_1)));
    if (options.as_release_0_1) string_list_free(&out->missing); /* The embedding was the head. */
    TRY(grid_agree(grid, extras_read(&out->extras, folder)));
    manifest_file_load(&out->extras, folder);
    extras_adopt_end_ids(&out->architecture, out->extras);
    passed_through_note(&out->extras, &out->unexpected, &out->architecture, path);
    TRY(grid_agree(grid, open_modules(out, folder)));
    TRY(model_source_compare_folder(grid, path));
    return options.without_tokenizer ? OK : model_source_open_tokenizer(out, grid, folder);
}

status model_source_fetch(char **folder, const struct grid *grid, const char *name,
                          struct model_source_options options) {
    return fetch(folder, grid, name, options.revision, HUB_MODEL, options.refresh);
}

status model_source_replace_tokenizer(struct model_source *model, const struct grid *grid,
                                      const char *name, bool refresh) {
    AUTO_FREE char *folder = NULL;
    if (strcmp(name, "bytes") != 0 && !string_ends_with(name, ".model") &&
        model_source_locate(grid, name) == LOCATION_HUB)
        TRY(fetch(&folder, grid, name, NULL, HUB_TOKENIZER, refresh));
    return model_source_open_tokenizer(model, grid, folder ? folder : name);
}

static status open_t5x(struct model_source *out, const struct grid *grid, const char *path,
                       struct model_source_options options) {
    TRY(grid_agree(grid, t5x_open(&out->weights, &out->architecture, &out->unexpected, path)));
    TRY(model_source_compare_t5x(grid, path));
    if (options.without_tokenizer) return OK;
    return status_within(
        model_source_replace_tokenizer(out, grid, t5x_tokenizer(&out->architecture),
                                       options.refresh),
        "%s has no tokenizer, and model.tokenizer names none, so its family's is needed", path);
}

status model_source_open_whole(struct model_source *out, const struct grid *grid, const char *name,
                               enum location location, struct model_source_options options) {
    if (location == LOCATION_T5X) return open_t5x(out, grid, name, options);
    return open_folder(out, grid, name, options);
}

status model_source_check_vocabulary(const struct model_source *model, bool may_grow) {
    const int32_t entries = tokenizer_size(model->tokenizer);
    if (entries <= model->architecture.vocab_size) return OK;
    return fail(STATUS_BAD_INPUT,
                "the tokenizer has %d entries, but the model has only %d rows.\n%s", entries,
                model->architecture.vocab_size,
                may_grow ? "Raise model.vocab_size, or choose a smaller model.tokenizer."
                         : "Use the tokenizer that the model was trained with.");
}

void model_source_close(struct model_source *model) {
    weights_close(model->weights);
    tokenizer_close(model->tokenizer);
    tuning_free(&model->tuning);
    adapter_free(&model->adapter);
    string_list_free(&model->missing);
    string_list_free(&model->unexpected);
    free(model->extras);
    free(model->settings);
    *model = (struct model_source){0};
}
