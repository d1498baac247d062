#include "weights/finetune.h"

#include "base/auto.h"
#include "base/log.h"
#include "model/parameters.h"
#include "weights/peft/peft.h"
#include "weights/transform/naming.h"
#include "weights/transform/readers.h"
#include "weights/warm_start.h"

#include <inttypes.h>
#include <math.h>

static void retune(struct model_source *model) {
    tuning_free(&model->tuning);
    model->tuning = adapter_tuning(&model->adapter);
}

void finetune_attach(struct model_source *model, struct weight_reader *adapters) {
    retune(model);
    model->weights = weights_adapted(model->weights, adapters);
}

/* Tensors of one matmul are one weight in memory, which is saved whole or not at all. */
static status refuse_whole_fused(const struct params *params) {
    const struct param *end = params->items + params->count;
    for (const struct param *p = params->items; p < end; p++)
        if (p->is_in_adapter && (p->is_fused || (p + 1 < end && p[1].is_fused)))
            return fail(STATUS_BAD_INPUT,
                        "this adapter has the whole of %s, which cannot learn beside LoRA.\nName "
                        "the folder in model.from instead, which merges the adapter.",
                        p->name);
    return OK;
}

status finetune_attach_peft(struct model_source *model, struct weight_reader *opened,
                            bool will_merge) {
    struct architecture fitted = model->architecture;
    const int32_t rows = peft_fit(opened, &fitted);
    warm_start_untie(model, &fitted);
    if (will_merge) model->architecture.vocab_size = rows;
    const status listed = peft_list_whole(opened, &model->adapter, &model->architecture,
                                          will_merge ? NULL : model->weights);
    finetune_attach(model, opened);
    TRY(listed);
    AUTO_PARAMS struct params *params = params_whole(&model->architecture, &model->tuning);
    TRY(peft_check(opened, params));
    return will_merge ? OK : refuse_whole_fused(params);
}

void finetune_merge(struct model_source *model) {
    if (!model->adapter.rank) return;
    model->weights = weights_merged_lora(model->weights, model->tuning);
    model->tuning = (struct tuning){0};
    adapter_free(&model->adapter);
}

/* ---- The adapter of the settings ---- */

static bool names_a_layer(const struct params *base, const char *target) {
    for (const struct param *p = base->items; p < base->items + base->count; p++)
        if (p->usage == USED_AS_LINEAR && tuning_target_names(target, p->name)) return true;
    return false;
}

/* "q" also stands for T5Gemma's "q_proj", so that one input file suits every family. */
static status find_targets(struct string_list *targets, const struct params *base,
                           const struct settings *settings) {
    for (size_t t = 0; t < settings->lora.targets.count; t++) {
        const char *given = settings->lora.targets.items[t];
        AUTO_FREE char *target =
            string_format("%s%s", given, names_a_layer(base, given) ? "" : "_proj");
        if (!names_a_layer(base, target))
            return naming_refuse_target(settings_place(settings, "lora.targets"), "lora.targets",
                                        given, base);
        string_list_add(targets, target);
    }
    return OK;
}

static void add_random(struct model_source *model, const struct string_list *targets,
                       const struct settings *settings) {
    struct adapter *adapter = &model->adapter;
    *adapter =
        (struct adapter){.rank = (int32_t)settings->lora.rank, .alpha = settings->lora.alpha};
    for (size_t i = 0; i < targets->count; i++)
        string_list_add(&adapter->targets, targets->items[i]);
    finetune_attach(model, weights_random((uint64_t)settings->run.seed, 1));
}

/* The key that says something else than the adapter does, or NULL. */
static const char *contradiction(const struct adapter *adapter, const struct params *base,
                                 const struct string_list *targets,
                                 const struct settings *settings) {
    if (settings->lora.rank != SETTING_UNSET && settings->lora.rank != adapter->rank)
        return "lora.rank";
    if (!isnan(settings->lora.alpha) && settings->lora.alpha != adapter->alpha) return "lora.alpha";
    const struct tuning asked = {.rank = 1, .targets = *targets},
                        found = {.rank = 1, .targets = adapter->targets};
    for (const struct param *p = base->items; p < base->items + base->count; p++)
        if (asked.targets.count && p->usage == USED_AS_LINEAR &&
            tuning_adapts(&asked, p->name) != tuning_adapts(&found, p->name))
            return "lora.targets";
    return NULL;
}

static status check_agreement(const struct adapter *adapter, const struct params *base,
                              const struct string_list *targets, const struct settings *settings) {
    const char *head = naming_target_of_head(&adapter->targets, &base->architecture);
    if (base->architecture.tied && head)
        return naming_refuse_target(settings_place(settings, "lora.from"), "lora.from", head, base);
    const char *key = contradiction(adapter, base, targets, settings);
    if (!key) return OK;
    return settings_refuse(settings, key,
                           "%s is not as in %s/" PEFT_CONFIG_FILE ".\nLeave it out: the rank, "
                           "alpha and targets come from lora.from.",
                           key, settings->lora.from);
}

static status add_saved(struct model_source *model, const struct params *base,
                        const struct string_list *targets, const struct settings *settings) {
    const char *place = settings_place(settings, "lora.from");
    struct weight_reader *opened;
    status result =
        status_within(peft_open(&opened, &model->adapter, settings->lora.from), "%s", place);
    model->architecture.is_encoder |= model->adapter.is_for_encoder;
    if (result.code == STATUS_OK)
        result = check_agreement(&model->adapter, base, targets, settings);
    if (result.code == STATUS_OK)
        return status_within(finetune_attach_peft(model, opened, false), "%s", place);
    weights_close(opened);
    return result;
}

/* Each table gets an addend for the added tokens' rows, which starts as zeros. */
static void train_added_rows(struct model_source *model) {
    model->adapter.added_tokens = model->added_tokens;
    retune(model);
    AUTO_PARAMS struct params *params = params_whole(&model->architecture, &model->tuning);
    struct string_list addends = {0};
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->added_rows) string_list_add(&addends, p->added_rows->params->name);
    model->weights = weights_overlay(model->weights, weights_random(0, 1), addends);
}

status finetune_add_adapter(struct model_source *model, const struct settings *settings) {
    if (!settings->lora.from && settings->lora.rank == 0) return OK;
    AUTO_PARAMS struct params *base = params_whole(&model->architecture, NULL);
    AUTO(string_list_free) struct string_list targets = {0};
    TRY(find_targets(&targets, base, settings));
    if (settings->lora.from)
        TRY(add_saved(model, base, &targets, settings));
    else
        add_random(model, &targets, settings);
    if (model->added_tokens.count) train_added_rows(model);
    return OK;
}

/* ---- What learns ---- */

static status check_frozen(const struct params *params, const struct settings *settings) {
    const struct string_list *globs = &settings->model.freeze;
    for (size_t i = 0; i < globs->count; i++)
        if (!naming_matches_any(params, globs->items[i]))
            return naming_refuse(settings_place(settings, "model.freeze"), "model.freeze",
                                 globs->items[i], params);
    if (params_trainable(params) > 0) return OK;
    return settings_refuse(settings, "model.freeze",
                           "model.freeze matches every %s, so nothing would learn. Freeze less.",
                           params->adapter_rank ? "adapter" : "tensor");
}

status finetune_apply(struct model_source *model, const struct settings *settings) {
    if (model->adapter.rank && !isnan(settings->lora.dropout))
        model->tuning.dropout = model->adapter.dropout = settings->lora.dropout;
    for (size_t i = 0; i < settings->model.freeze.count; i++)
        string_list_add(&model->tuning.frozen, settings->model.freeze.items[i]);
    AUTO_PARAMS struct params *params = params_whole(&model->architecture, &model->tuning);
    return check_frozen(params, settings);
}

static bool can_learn(const struct param *param) {
    return !param || param->trains || (param->lora_b && param->lora_b->trains) ||
           (param->added_rows && param->added_rows->trains);
}

static void warn_of_fixed_rows(const struct params *params) {
    const struct architecture *a = &params->architecture;
    const char *embedding = architecture_tables(a)->embedding,
               *head = a->tied && a->has_decoder_embedding ? architecture_decoder_table(a)
                                                           : architecture_tables(a)->head;
    const bool reads = can_learn(naming_find(params, embedding)),
               writes = can_learn(naming_find(params, head));
    if (reads && writes) return;
    log_warning("the rows of the added tokens cannot learn in %s%s%s, because of model.freeze.",
                reads ? "" : embedding, reads || writes ? "" : " and ", writes ? "" : head);
}

static void log_adapters(const struct params *params) {
    int layers = 0;
    for (int i = 0; i < params->count; i++) layers += params->items[i].lora_b != NULL;
    log_info("LoRA: rank %d and scale %g, on %d layer%s of a frozen model.", params->adapter_rank,
             params->adapter_scale, layers, layers == 1 ? "" : "s");
}

void finetune_log(const struct model_source *model) {
    const struct tuning *tuning = &model->tuning;
    if (!tuning->rank && !tuning->frozen.count) return;
    AUTO_PARAMS struct params *params = params_whole(&model->architecture, tuning);
    if (tuning->rank) log_adapters(params);
    AUTO(string_list_free) struct string_list frozen = {0};
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->is_saved && !p->trains) string_list_add(&frozen, p->name);
    naming_log("Frozen", params, &frozen);
    const int64_t trainable = params_trainable(params);
    log_info("Trainable: %" PRId64 " parameters, %.3g%% of the model's.", trainable,
             100 * (double)trainable / (double)params_total(params));
    if (model->added_tokens.count) warn_of_fixed_rows(params);
}
