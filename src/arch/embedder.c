#include "arch/embedder.h"

#include "base/memory.h"
#include "base/model_json.h"

#include <stdio.h>

enum { MOST_WIDTH = 1 << 20, FIRST_MODULE_INDEX = 2 }; /* After the Transformer and the Pooling. */

/* Older folders have a flag for each mode, and join the results in this order. */
static const struct {
    const char *name, *flag;
} poolings[POOLING_COUNT] = {
    [POOLING_FIRST] = {"cls", "pooling_mode_cls_token"},
    [POOLING_MAX] = {"max", "pooling_mode_max_tokens"},
    [POOLING_MEAN] = {"mean", "pooling_mode_mean_tokens"},
    [POOLING_MEAN_SQRT] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    [POOLING_WEIGHTED] = {"weightedmean", "pooling_mode_weightedmean_tokens"},
    [POOLING_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
};

static const char *const activations[] = {[VECTOR_IDENTITY] = "torch.nn.modules.linear.Identity",
                                          [VECTOR_TANH] = "torch.nn.modules.activation.Tanh"};

enum pooling pooling_named(const char *name) {
    enum pooling pooling = 0;
    while (pooling < POOLING_COUNT && strcmp(name, poolings[pooling].name) != 0) pooling++;
    return pooling;
}

int32_t embedder_width(const struct embedder *embedder, int32_t d_model, int modules) {
    while (modules-- > 0)
        if (embedder->modules[modules].width) return embedder->modules[modules].width;
    return d_model * (int32_t)max_of(embedder->pooling_count, 1);
}

struct short_text embedder_module_folder(const struct embedder *embedder, int module) {
    struct short_text name;
    snprintf(name.text, sizeof name.text, "%d_%s", FIRST_MODULE_INDEX + module,
             embedder->modules[module].width ? "Dense" : "Normalize");
    return name;
}

void embedder_list_layers(struct layer_list *list, const struct embedder *embedder) {
    static const char *const names[PART_COUNT] = {[PART_OUT] = "linear", [PART_BIAS] = "linear"};
    for (int i = 0; i < embedder->module_count; i++) {
        if (!embedder->modules[i].width) continue;
        struct layer_spec *layer = layer_list_add(
            list, (struct layer_spec){LAYER_DENSE, STACK_ENCODER, .block = i, .names = names});
        snprintf(layer->prefix, sizeof layer->prefix, "%s.",
                 embedder_module_folder(embedder, i).text);
    }
}

/* ---- Reading a module's config.json ---- */

static status add_pooling_mode(struct embedder *embedder, const json_t *name) {
    const enum pooling mode =
        json_is_string(name) ? pooling_named(json_string_value(name)) : POOLING_COUNT;
    if (mode == POOLING_COUNT || embedder->pooling_count == POOLING_COUNT)
        return fail(STATUS_BAD_INPUT,
                    "\"pooling_mode\" must be cls, max, mean, mean_sqrt_len_tokens, weightedmean "
                    "or lasttoken, or a list of up to %d of them.",
                    POOLING_COUNT);
    embedder->poolings[embedder->pooling_count++] = mode;
    return OK;
}

static status add_pooling(struct embedder *embedder, const json_t *config) {
    const json_t *modes = json_object_get(config, "pooling_mode");
    if (modes && !json_array_size(modes)) TRY(add_pooling_mode(embedder, modes));
    for (size_t i = 0; i < json_array_size(modes); i++)
        TRY(add_pooling_mode(embedder, json_array_get(modes, i)));
    for (enum pooling mode = 0; mode < POOLING_COUNT && !modes; mode++)
        if (json_is_true(json_object_get(config, poolings[mode].flag)))
            embedder->poolings[embedder->pooling_count++] = mode;
    if (!embedder->pooling_count) embedder->poolings[embedder->pooling_count++] = POOLING_MEAN;
    embedder->skips_prompt = json_is_false(json_object_get(config, "include_prompt"));
    return OK;
}

static status refuse_other_wiring(const json_t *config) {
    static const char *const keys[] = {"module_input_name", "module_output_name"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *name = model_json_text(config, keys[i]);
        if (name[0] && strcmp(name, "sentence_embedding") != 0)
            return fail(STATUS_BAD_INPUT,
                        "\"%s\" is \"%.100s\", and only \"sentence_embedding\" is supported.",
                        keys[i], name);
    }
    if (!json_is_true(json_object_get(config, "use_residual"))) return OK;
    return fail(STATUS_BAD_INPUT, "\"use_residual\" is true, which is not supported.");
}

static status read_dense(struct vector_module *out, int32_t in_width, const json_t *config) {
    if (model_json_whole(json_object_get(config, "in_features"), INT32_MAX) != in_width)
        return fail(STATUS_BAD_INPUT,
                    "\"in_features\" must be %d, the width that the module before it gives.",
                    in_width);
    out->width = (int32_t)model_json_whole(json_object_get(config, "out_features"), MOST_WIDTH);
    if (out->width < 1)
        return fail(STATUS_BAD_INPUT, "\"out_features\" must be a whole number from 1 to %d.",
                    MOST_WIDTH);
    out->has_bias = !json_is_false(json_object_get(config, "bias"));
    const char *path = model_json_text(config, "activation_function");
    if (!path[0]) path = activations[VECTOR_TANH];
    for (out->function = 0; out->function < COUNT_OF(activations); out->function++)
        if (string_starts_with(path, "torch.") &&
            string_ends_with(path, strrchr(activations[out->function], '.')))
            return OK;
    return fail(STATUS_BAD_INPUT,
                "\"activation_function\" is \"%.100s\". Those supported are torch's Identity and "
                "Tanh.",
                path);
}

status embedder_add_module(struct embedder *embedder, int32_t d_model, const char *class_name,
                           const json_t *config) {
    const bool pools = strcmp(class_name, "Pooling") == 0,
               is_dense = strcmp(class_name, "Dense") == 0;
    if (pools && !embedder->pooling_count) return add_pooling(embedder, config);
    if ((!is_dense && strcmp(class_name, "Normalize") != 0) || !embedder->pooling_count ||
        embedder->module_count == MOST_VECTOR_MODULES)
        return fail(STATUS_BAD_INPUT,
                    "a %.100s module is not supported in this place. After the Transformer must "
                    "come one Pooling, and then up to %d of Dense and Normalize.",
                    class_name, MOST_VECTOR_MODULES);
    TRY(refuse_other_wiring(config));
    struct vector_module module = {.function = VECTOR_NORMALIZE};
    if (is_dense)
        TRY(read_dense(&module, embedder_width(embedder, d_model, embedder->module_count), config));
    embedder->modules[embedder->module_count++] = module;
    return OK;
}

/* ---- Writing. Every release of sentence-transformers reads the flags, but they have an order.
 * ----
 */

static json_t *describe_pooling(const struct embedder *embedder, int32_t d_model) {
    json_t *config = json_pack("{si}", "word_embedding_dimension", d_model);
    json_auto_t *names = json_array(), *flags = json_object();
    for (enum pooling mode = 0; mode < POOLING_COUNT; mode++)
        json_object_set_new(flags, poolings[mode].flag, json_false());
    bool is_in_order = true;
    for (int i = 0; i < embedder->pooling_count; i++) {
        const enum pooling mode = embedder->poolings[i];
        is_in_order &= i == 0 || embedder->poolings[i - 1] < mode;
        json_array_append_new(names, json_string(poolings[mode].name));
        json_object_set_new(flags, poolings[mode].flag, json_true());
    }
    if (is_in_order)
        json_object_update(config, flags);
    else
        json_object_set(config, "pooling_mode", names);
    json_object_set_new(config, "include_prompt", json_boolean(!embedder->skips_prompt));
    return json_pack("{ss so}", "type", "Pooling", "config", config);
}

json_t *embedder_describe(const struct embedder *embedder, int32_t d_model) {
    json_t *list = json_array();
    if (embedder->pooling_count) json_array_append_new(list, describe_pooling(embedder, d_model));
    for (int i = 0; i < embedder->module_count; i++) {
        const struct vector_module *m = &embedder->modules[i];
        json_array_append_new(
            list, m->width ? json_pack("{ss s{si si sb ss}}", "type", "Dense", "config",
                                       "in_features", embedder_width(embedder, d_model, i),
                                       "out_features", m->width, "bias", m->has_bias,
                                       "activation_function", activations[m->function])
                           : json_pack("{ss s{}}", "type", "Normalize", "config"));
    }
    return list;
}
