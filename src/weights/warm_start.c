#include "weights/warm_start.h"

#include "arch/families/longt5.h"
#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"
#include "model/parameters.h"
#include "weights/transform/naming.h"
#include "weights/transform/readers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool warm_start_loads(const struct settings *settings, const char *tensor_name) {
    const struct string_list *only = &settings->model.load_only;
    return settings->model.from && (!only->count || naming_matches(only, tensor_name)) &&
           !naming_matches(&settings->model.load_skip, tensor_name) &&
           !string_list_has(&settings->model.arrays.names, tensor_name);
}

bool warm_start_loads_embedding(const struct settings *settings) {
    bool is_loaded = false, is_left_out = false;
    for (const struct family *const *family = families; *family; family++) {
        const char *name =
            architecture_tables(&(struct architecture){.family = *family})->embedding;
        is_loaded |= warm_start_loads(settings, name);
        is_left_out |= naming_matches(&settings->model.load_skip, name) ||
                       string_list_has(&settings->model.arrays.names, name);
    }
    return is_loaded && !is_left_out;
}

/* Each kind of encoder has its own names. New global tokens take the layer's own norm: at a fresh
 * norm's scale of 1, they would outweigh the trained tokens. Their bias takes only a shape. */
static const struct param *in_other_attention(const struct params *stored,
                                              const struct param *wanted) {
    const struct layer_spec *layer = wanted->layer;
    const enum part fallback = wanted->part == PART_GLOBAL_NORM   ? PART_NORM
                               : wanted->part == PART_GLOBAL_BIAS ? PART_POSITION_BIAS
                                                                  : wanted->part;
    for (const struct param *p = stored->items; p < stored->items + stored->count; p++)
        if (p->layer->kind == LAYER_SELF_ATTENTION &&
            strcmp(p->layer->prefix, layer->prefix) == 0 && p->part == fallback)
            return p;
    return NULL;
}

/* The stored tensor that a tensor starts as, or NULL. */
static const struct param *counterpart(const struct params *stored, const struct param *wanted) {
    const char *name = wanted->name;
    const struct architecture *a = &stored->architecture;
    const struct table_names *tables = architecture_tables(a);
    const bool is_decoders =
        (a->tied && strcmp(name, tables->head) == 0) || strcmp(name, tables->decoder) == 0;
    if (wanted->part == PART_IMAGE_END && !a->has_decoder_embedding)
        return unit_weight(stored->units, PART_IMAGE_END, NO_EXPERT)->params;
    const struct param *found =
        naming_find(stored, is_decoders ? architecture_decoder_table(a) : name);
    return found || wanted->layer->kind != LAYER_SELF_ATTENTION
               ? found
               : in_other_attention(stored, wanted);
}

/* ---- Stored weights, for a model of another shape ---- */

struct translated {
    struct weight_reader base;
    struct weight_reader *inner;
    struct params *stored;
};

static status read_translated(struct weight_reader *base, tensor host, const struct param *param,
                              struct block block) {
    const struct translated *translated = (struct translated *)base;
    const struct param *stored = counterpart(translated->stored, param);
    REQUIRE(stored);
    if (param->part == PART_GLOBAL_BIAS && stored->part != PART_GLOBAL_BIAS) {
        for (int64_t i = 0; i < tensor_count(host); i++)
            tensor_set(host, i / host.cols, i % host.cols, 0);
        return OK;
    }
    return translated->inner->read(translated->inner, host, stored, block);
}

static void close_translated(struct weight_reader *base) {
    struct translated *translated = (struct translated *)base;
    weights_close(translated->inner);
    params_destroy(translated->stored);
    free(translated);
}

/* Call it before the architecture changes. Returns the tensors as they are stored. */
static const struct params *translate(struct model_source *model) {
    struct translated *translated = memory_new(1, sizeof *translated);
    *translated =
        (struct translated){{read_translated, close_translated, model->weights->is_thread_safe},
                            model->weights,
                            params_whole(&model->architecture, NULL)};
    model->weights = &translated->base;
    return translated->stored;
}

void warm_start_untie(struct model_source *model, const struct architecture *like) {
    translate(model);
    model->architecture.tied &= like->tied;
    model->architecture.has_decoder_embedding |= like->has_decoder_embedding;
}

/* ---- The new shape ---- */

/* The most key heads, up to as many as there were, that divide the new heads. */
static int32_t fit_key_heads(struct stack_widths before, int32_t heads) {
    if (before.key_heads == before.heads) return heads;
    while (heads % before.key_heads) before.key_heads--;
    return before.key_heads;
}

/* A width is both stacks'. Returns the key of a size that it changed, or NULL. */
static const char *apply_sizes(struct architecture *a, const struct settings *settings) {
#define SIZE(name) \
    { "model." #name, settings->model.name, &a->name }
#define WIDTH(name)                                                                              \
    SIZE(name), {                                                                                \
        "model." #name, a->decoder.name ? settings->model.name : SETTING_UNSET, &a->decoder.name \
    }
    const struct {
        const char *key;
        int64_t setting;
        int32_t *size;
    } sizes[] = {WIDTH(d_model),       WIDTH(d_ff),          WIDTH(d_kv),      WIDTH(heads),
                 SIZE(encoder_layers), SIZE(decoder_layers), SIZE(vocab_size), SIZE(experts)};
#undef WIDTH
#undef SIZE
    const struct architecture before = *a;
    const char *changed = NULL;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (sizes[i].setting == SETTING_UNSET || sizes[i].setting == *sizes[i].size) continue;
        *sizes[i].size = (int32_t)sizes[i].setting;
        if (!changed) changed = sizes[i].key;
    }
    for (enum stack stack = STACK_ENCODER; stack < STACK_COUNT && a->experts; stack++)
        if (architecture_layers(a, stack) != architecture_layers(&before, stack))
            a->sparse_layers[stack] = architecture_layers(a, stack) / 2;
    if (a->key_heads) {
        a->key_heads = fit_key_heads(architecture_widths(&before, STACK_ENCODER), a->heads);
        a->decoder.key_heads = fit_key_heads(before.decoder, a->decoder.heads);
    }
    return changed;
}

/* Rotation needs the first, and transformers the second. */
static status check_rotary_sizes(const struct architecture *a, const struct settings *settings,
                                 const char *size_key) {
    for (enum stack stack = 0; size_key && stack < STACK_COUNT; stack++) {
        const struct stack_widths widths = architecture_widths(a, stack);
        if (a->attention[stack].full.base && (widths.d_kv % 2 || widths.d_model % widths.heads))
            return settings_refuse(settings, size_key,
                                   "in %s, model.d_kv must be even, and model.heads must divide "
                                   "model.d_model. Here they are %d, %d and %d.",
                                   a->family->class_prefix, widths.d_kv, widths.heads,
                                   widths.d_model);
    }
    return OK;
}

/* A tied head's logits are scaled where transformers can do so. A loaded model that is untied keeps
 * its scale, and so its logits. */
static void apply_tying(struct architecture *a, const struct settings *settings) {
    const struct flag ties = settings->model.tie_embeddings;
    if (!ties.is_set || ties.value == a->tied) return;
    a->tied = ties.value;
    a->has_decoder_embedding = a->family->defaults.has_decoder_embedding;
    if (a->tied || settings->model.preset)
        a->scales_output = a->tied && a->family->logit_scaling == SCALING_AS_CONFIGURED;
}

static status apply_encoder_attention(struct architecture *a, const struct settings *settings) {
    const enum encoder_attention kind = settings->model.encoder_attention;
    if (kind != ENCODER_AS_STORED && !longt5_convert(a, kind == ENCODER_TRANSIENT_GLOBAL))
        return settings_refuse(settings, "model.encoder_attention",
                               "model.encoder_attention makes a LongT5 of a T5 or mT5, but this "
                               "model's type is %s.\nLeave it out, or start from one of those.",
                               a->family->model_type);
    if (settings->model.local_radius != SETTING_UNSET) {
        if (a->family != &longt5_family)
            return settings_refuse(settings, "model.local_radius",
                                   "model.local_radius is for LongT5.\nLeave it out, or also set "
                                   "model.encoder_attention = \"local\".");
        a->local_radius = (int32_t)settings->model.local_radius;
    }
    if (settings->model.global_block_size == SETTING_UNSET) return OK;
    if (!a->has_global_tokens)
        return settings_refuse(
            settings, "model.global_block_size",
            "this model has no global tokens.\nLeave model.global_block_size out, "
            "or also set model.encoder_attention = \"transient-global\".");
    a->global_block_size = (int32_t)settings->model.global_block_size;
    return OK;
}

static bool changes_encoder(const struct model_source *model) {
    const struct architecture *now = &model->architecture, *stored = &model->stored;
    return now->family != stored->family || now->local_radius != stored->local_radius ||
           architecture_global_block_size(now) != architecture_global_block_size(stored);
}

/* ---- What is loaded ---- */

static bool loads_any(const struct params *params, const struct settings *settings, char *glob) {
    const struct string_list globs = {.items = &glob, .count = 1};
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (naming_matches(&globs, p->name) && warm_start_loads(settings, p->name)) return true;
    return false;
}

static bool matches_any_of(const struct string_list *names, char *glob) {
    const struct string_list globs = {.items = &glob, .count = 1};
    for (size_t i = 0; i < names->count; i++)
        if (naming_matches(&globs, names->items[i])) return true;
    return false;
}

static status check_globs(const struct params *params, const struct params *stored,
                          const struct string_list *unexpected, const struct settings *settings) {
    const struct string_list *only = &settings->model.load_only, *skip = &settings->model.load_skip;
    for (size_t i = 0; i < skip->count; i++)
        if (!naming_matches_any(params, skip->items[i]) &&
            !naming_matches_any(stored, skip->items[i]) &&
            !matches_any_of(unexpected, skip->items[i]))
            return naming_refuse(settings_place(settings, "model.load_skip"), "model.load_skip",
                                 skip->items[i], params);
    for (size_t i = 0; i < only->count; i++) {
        if (!naming_matches_any(params, only->items[i]))
            return naming_refuse(settings_place(settings, "model.load_only"), "model.load_only",
                                 only->items[i], params);
        if (!loads_any(params, settings, only->items[i]))
            return settings_refuse(settings, "model.load_only",
                                   "model.load_only asks for \"%.100s\", but model.load_skip or "
                                   "model.arrays takes all that it matches. Keep one of them.",
                                   only->items[i]);
    }
    if (!skip->count || loads_any(params, settings, (char[]){"*"})) return OK;
    return settings_refuse(settings, "model.load_skip",
                           "model.load_skip leaves nothing to load. For random weights, give "
                           "model.preset instead of model.from.");
}

static status check_shapes(const struct params *params, const struct params *stored,
                           const struct settings *settings, const char *size_key) {
    for (const struct param *p = params->items; p < params->items + params->count; p++) {
        const struct param *old = counterpart(stored, p);
        if (!warm_start_loads(settings, p->name) ||
            (old && old->rows == p->rows && old->cols == p->cols))
            continue;
        AUTO_FREE char *found =
            old ? string_format("it as %" PRId64 " x %" PRId64, old->rows, old->cols)
                : string_copy("none");
        return settings_refuse(
            settings, size_key,
            "with these sizes, %s is %" PRId64 " x %" PRId64 ", but %s has %s.\nKeep the size, or "
            "leave that tensor out with model.load_skip or model.load_only, so that it is "
            "randomly initialized.",
            p->name, p->rows, p->cols, settings->model.from, found);
    }
    return OK;
}

static bool changes_tensors(const struct model_source *model, const struct settings *settings) {
    return settings->model.load_only.count || settings->model.load_skip.count ||
           settings->model.arrays.names.count ||
           (settings->model.from && model->architecture.tied != model->stored.tied);
}

status warm_start_reshape(struct model_source *model, const struct settings *settings,
                          int threads) {
    model->stored = model->architecture;
    const struct params *stored = settings->model.from ? translate(model) : NULL;
    const char *size_key = apply_sizes(&model->architecture, settings);
    TRY(check_rotary_sizes(&model->architecture, settings, size_key));
    /* A folder that lacks its head has been opened as tied. */
    const char *head = architecture_tables(&model->architecture)->head;
    if (string_list_has(&model->missing, head) && !warm_start_loads(settings, head))
        model->architecture.tied = false;
    apply_tying(&model->architecture, settings);
    TRY(apply_encoder_attention(&model->architecture, settings));
    model->is_altered |= changes_encoder(model);
    if (!stored || !changes_tensors(model, settings)) return OK;

    AUTO_PARAMS struct params *params = params_whole(&model->architecture, NULL);
    TRY(check_globs(params, stored, &model->unexpected, settings));
    if (size_key) TRY(check_shapes(params, stored, settings, size_key));
    struct string_list initialized = {0};
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (!warm_start_loads(settings, p->name)) string_list_add(&initialized, p->name);
    model->is_altered |=
        initialized.count || size_key || (model->architecture.tied && !model->stored.tied);
    model->weights = weights_overlay(
        model->weights, weights_random((uint64_t)settings->run.seed, threads), initialized);
    return OK;
}

void warm_start_log(const struct model_source *model, const struct settings *settings) {
    if (!changes_tensors(model, settings)) return;
    AUTO_PARAMS struct params *params = params_whole(&model->architecture, NULL);
    AUTO_PARAMS struct params *stored = params_whole(&model->stored, NULL);
    AUTO(string_list_free) struct string_list loaded = {0}, initialized = {0};
    AUTO(string_list_free) struct string_list used = {0}, unused = {0};
    const struct string_list *arrays = &settings->model.arrays.names;
    for (const struct param *p = params->items; p < params->items + params->count; p++) {
        if (warm_start_loads(settings, p->name)) {
            string_list_add(&loaded, p->name);
            string_list_add(&used, counterpart(stored, p)->name);
        } else if (!string_list_has(arrays, p->name)) {
            string_list_add(&initialized, p->name);
        }
    }
    for (int i = 0; i < stored->count && settings->model.from; i++)
        if (!string_list_has(&used, stored->items[i].name))
            string_list_add(&unused, stored->items[i].name);
    naming_log("Loaded", params, &loaded);
    naming_log("From arrays", params, arrays);
    naming_log("Random init", params, &initialized);
    naming_log("Unused in model.from", stored, &unused);
    if (model->unexpected.count)
        log_info("Dropped from model.from: %zu tensors with no place, such as %s.",
                 model->unexpected.count, model->unexpected.items[0]);
}
