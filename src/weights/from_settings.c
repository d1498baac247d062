/* from_settings.c: applies the [model] settings: a preset, sizes, the tokenizer and arrays. */
#include "weights/model_source.h"

#include "base/auto.h"
#include "device/cores.h"
#include "grid/compare.h"
#include "weights/transform/readers.h"
#include "weights/warm_start.h"

#include <math.h>
#include <stdio.h>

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

static status add_tokens(struct model_source *model, const struct settings *settings) {
    int32_t *rows = &model->architecture.vocab_size;
    const struct growth growth = {.old_rows = *rows,
                                  .trained_rows = tokenizer_size(model->tokenizer),
                                  .seed = (uint64_t)settings->run.seed};
    TRY(tokenizer_add_tokens(&model->tokenizer, &settings->model.add_tokens));
    model->added_tokens =
        (struct range){growth.trained_rows, tokenizer_size(model->tokenizer) - growth.trained_rows};
    if (tokenizer_size(model->tokenizer) <= *rows) return OK;
    if (settings->model.vocab_size != SETTING_UNSET)
        return model_source_check_vocabulary(model, true);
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
    if (!a->experts) return refuse_switch_settings(settings);
    if (settings->model.expert_capacity != SETTING_UNSET)
        a->expert_capacity = (int32_t)settings->model.expert_capacity;
    override_rate(&a->router_jitter, settings->model.router_jitter);
    override_rate(&a->router_aux_loss, settings->model.router_aux_loss);
    override_rate(&a->router_z_loss, settings->model.router_z_loss);
    return OK;
}

static status choose_tokenizer(struct model_source *model, const struct grid *grid,
                               const char *name, const struct settings *settings, bool refresh) {
    if (name)
        TRY(status_within(model_source_replace_tokenizer(model, grid, name, refresh),
                          "%s: model.tokenizer", settings_place(settings, "model.tokenizer")));
    const bool has_new_rows = !warm_start_loads(settings, EMBEDDING_NAME);
    if (name && has_new_rows) model->architecture.end_id = tokenizer_end_id(model->tokenizer);
    TRY(status_within(model_source_check_vocabulary(model, has_new_rows), "%s",
                      settings_place(settings, name ? "model.tokenizer" : "model.from")));
    return status_within(add_tokens(model, settings), "%s: model.add_tokens",
                         settings_place(settings, "model.add_tokens"));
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
