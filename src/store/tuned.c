#include "store/tuned.h"

#include "store/naming.h"
#include "store/overlay.h"

static status check_targets(const struct params *base, const struct settings *settings) {
    const struct string_list *targets = &settings->lora.targets;
    for (size_t t = 0; t < targets->count; t++) {
        bool is_found = false;
        for (const struct param *p = base->items; p < base->items + base->count; p++)
            is_found |= p->is_linear && tuning_target_names(targets->items[t], p->name);
        if (!is_found)
            return naming_refuse_target(settings, "lora.targets", targets->items[t], base);
    }
    return OK;
}

status tuned_add_adapter(struct source *source, const struct settings *settings) {
    if (settings->lora.rank == 0) return OK;
    struct tuning *tuning = &source->tuning;
    tuning->rank = (int32_t)settings->lora.rank;
    tuning->scale = settings->lora.alpha / tuning->rank;
    tuning->dropout = settings->lora.dropout;
    for (size_t i = 0; i < settings->lora.targets.count; i++)
        string_list_add(&tuning->targets, settings->lora.targets.items[i]);
    struct params *params = params_whole(&source->architecture, tuning);
    struct string_list names = {0};
    for (int i = 0; i < params->count; i++)
        if (params->items[i].is_adapter) string_list_add(&names, params->items[i].name);
    source->weights =
        weights_overlay(source->weights, weights_fresh((uint64_t)settings->run.seed, 1), names);
    const status checked = check_targets(params, settings);
    params_destroy(params);
    return checked;
}

static status check_frozen(const struct params *params, const struct settings *settings) {
    const struct string_list *globs = &settings->model.freeze;
    for (size_t i = 0; i < globs->count; i++)
        if (!naming_matches_any(params, globs->items[i]))
            return naming_refuse(settings, "model.freeze", globs->items[i], params);
    if (params_trainable(params) > 0) return OK;
    return settings_refuse(settings, "model.freeze",
                           "model.freeze matches every %s, so nothing would learn. Freeze less.",
                           params->adapter_rank ? "adapter" : "tensor");
}

status tuned_freeze(struct source *source, const struct settings *settings) {
    for (size_t i = 0; i < settings->model.freeze.count; i++)
        string_list_add(&source->tuning.frozen, settings->model.freeze.items[i]);
    struct params *params = params_whole(&source->architecture, &source->tuning);
    const status checked = check_frozen(params, settings);
    params_destroy(params);
    return checked;
}
