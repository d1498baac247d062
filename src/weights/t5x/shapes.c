/* shapes.c: T5X stores no configuration, so the architecture comes from the arrays' shapes. */
#include "weights/t5x/parts.h"

#include "arch/config.h"
#include "arch/sparse_layers.h"
#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>

enum { UL2_HEAD_SIZE = 256 };
static const char router_name[] = "mlp/router/router_weights/w/kernel";

/* Gives the last two sides. */
static status measure(int32_t *rows, int32_t *cols, const struct t5x *t5x, struct view view) {
    const int dimensions = view.stored.dimensions;
    view.is_present &= dimensions >= 2;
    TRY(t5x_require(t5x, &view));
    *rows = (int32_t)min_of(view.stored.shape[dimensions - 2], INT32_MAX);
    *cols = (int32_t)min_of(view.stored.shape[dimensions - 1], INT32_MAX);
    return OK;
}

/* By the last layer of which there is a trace, so that one that is missing is refused. */
static int32_t count_layers(const struct t5x *t5x, enum stack stack) {
    const struct tensor_file *arrays = t5x->file.arrays;
    int64_t count = 1;
    for (const struct stored_tensor *s = arrays->tensors; s < arrays->tensors + arrays->count;
         s++) {
        if (!string_starts_with(s->name, stack_name(stack))) continue;
        const char *rest = s->name + strlen(stack_name(stack));
        int layer;
        if (sscanf(rest, "/layers_%6d/", &layer) == 1) count = max_of(count, layer + 1);
        if (t5x->is_scanned && strstr(rest, "layer_norm/")) count = max_of(count, s->shape[1]);
    }
    return (int32_t)min_of(count, INT32_MAX);
}

static bool has_decoder(const struct t5x *t5x) {
    for (size_t i = 0; i < t5x->file.arrays->count; i++)
        if (string_starts_with(t5x->file.arrays->tensors[i].name, "decoder/")) return true;
    return false;
}

/* A config.json has limits on every size. */
static status check_limits(const struct architecture *architecture, const struct t5x *t5x) {
    AUTO(buffer_free) struct buffer text = {0};
    config_write(&text, architecture);
    const status result =
        config_parse(&(struct architecture){0}, text.bytes, text.size, "by its shapes");
    return status_within(result, "%s", t5x->path);
}

static bool has_experts(struct t5x *t5x, enum stack stack, int layer) {
    return !t5x->is_scanned && t5x_in_layer(t5x, stack, layer, router_name).is_present;
}

static bool is_moe(void *t5x, const struct layer_spec *moe) {
    return has_experts(t5x, moe->stack, moe->block);
}

static status measure_feed_forward(struct architecture *a, struct t5x *t5x) {
    int32_t ignored;
    const bool starts_sparse = has_experts(t5x, STACK_ENCODER, 0);
    const char *gate = starts_sparse ? "mlp/expert/wi_0/kernel" : "mlp/wi_0/kernel";
    const char *output = starts_sparse ? "mlp/expert/wo/kernel" : "mlp/wo/kernel";
    a->gated = t5x_in_layer(t5x, STACK_ENCODER, 0, gate).is_present;
    for (enum stack stack = STACK_ENCODER; stack < STACK_COUNT; stack++)
        for (int layer = 0; layer < architecture_layers(a, stack) && !a->experts; layer++)
            if (has_experts(t5x, stack, layer))
                TRY(measure(&ignored, &a->experts, t5x,
                            t5x_in_layer(t5x, stack, layer, router_name)));
    return measure(&a->d_ff, &ignored, t5x, t5x_in_layer(t5x, STACK_ENCODER, 0, output));
}

static status measure_model(struct architecture *a, struct t5x *t5x) {
    int32_t ignored, head_features = 0;
    t5x->is_scanned = t5x_array(t5x, "encoder/encoder/attention/query/kernel").is_present;
    t5x->biases_layers = t5x_in_layer(t5x, STACK_ENCODER, 0, T5X_BIAS).is_present;
    TRY(measure(&a->vocab_size, &a->d_model, t5x, t5x_array(t5x, T5X_EMBEDDING)));
    TRY(measure(&a->heads, &a->buckets, t5x, t5x_bias(t5x, STACK_ENCODER, 0)));
    TRY(measure(&ignored, &head_features, t5x,
                t5x_in_layer(t5x, STACK_ENCODER, 0, "attention/query/kernel")));
    a->d_kv = a->heads ? head_features / a->heads : 0;
    a->encoder_layers = count_layers(t5x, STACK_ENCODER);
    a->decoder_layers = count_layers(t5x, STACK_DECODER);
    a->is_encoder = !has_decoder(t5x);
    if (a->is_encoder) a->decoder_layers = a->encoder_layers;
    a->tied = a->scales_output = !t5x_array(t5x, T5X_HEAD).is_present;
    TRY(check_limits(a, t5x)); /* Before a walk over the layers. */
    return measure_feed_forward(a, t5x);
}

/* The preset with the same vocabulary, unless that is T5's own; else NULL. */
static const char *preset_by_vocabulary(const struct architecture *a) {
    static const char *const names[] = {"mt5-small", "umt5-small", "byt5-small"};
    struct architecture preset;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (architecture_preset(&preset, names[i]) && preset.vocab_size == a->vocab_size)
            return names[i];
    return NULL;
}

const char *t5x_tokenizer(const struct architecture *architecture) {
    const char *name = preset_by_vocabulary(architecture);
    return architecture_preset(&(struct architecture){0}, name ? name : "t5-small");
}

/* The sizes of a lineage differ in nothing that shapes do not show, so its smallest will do. */
static const char *nearest_preset(const struct architecture *a, struct t5x *t5x) {
    if (t5x_array(t5x, T5X_GLOBAL_BIAS).is_present) return "long-t5-tglobal-base";
    if (a->experts) return "switch-base-8";
    if (t5x->biases_layers) return "umt5-small";
    if (!a->gated) return "t5-small";
    if (a->d_kv == UL2_HEAD_SIZE) return "ul2";
    const char *name = preset_by_vocabulary(a);
    if (name && strcmp(name, "umt5-small") == 0) return "mt5-small";
    return name ? name : "t5-v1_1-small";
}

static void follow_preset(struct architecture *a, const char *name) {
    struct architecture preset;
    architecture_preset(&preset, name);
    a->family = preset.family;
    a->activation = a->gated == preset.gated ? preset.activation
                    : a->gated               ? ACTIVATION_GELU_TANH
                                             : ACTIVATION_RELU;
    a->local_radius = preset.local_radius;
    a->global_block_size = preset.global_block_size;
    a->has_global_tokens = preset.has_global_tokens;
    a->expert_capacity = preset.expert_capacity;
    a->router_jitter = preset.router_jitter;
    a->router_aux_loss = preset.router_aux_loss;
    a->router_z_loss = preset.router_z_loss;
}

status t5x_describe(struct architecture *a, struct t5x *t5x) {
    architecture_preset(a, "t5-small"); /* For what all presets share. */
    TRY(measure_model(a, t5x));
    const char *preset = nearest_preset(a, t5x);
    follow_preset(a, preset);
    t5x->may_lack_last_norm = strcmp(preset, "ul2") == 0;
    TRY(check_limits(a, t5x));
    TRY(status_within(sparse_layers_fit(a, is_moe, t5x), "%s", t5x->path));
    const char *activation = a->activation == ACTIVATION_SILU ? "SiLU" : a->gated ? "GELU" : "ReLU";
    log_info("%s: T5X stores only shapes. These are like those of %s, so it is assumed to have "
             "%s%s and relative distances up to %d.",
             t5x->path, preset, a->gated ? "gated " : "", activation, a->max_distance);
    return OK;
}
