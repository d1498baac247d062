/* switch.c: Switch Transformers, which is T5 with a mixture of experts in some feed-forwards. */
#include "arch/families/t5.h"

static const char *const dense[PART_COUNT] = {[PART_NORM] = "layer_norm",
                                              [PART_IN] = "mlp.wi",
                                              [PART_GATE] = "mlp.wi_0",
                                              [PART_UP] = "mlp.wi_1",
                                              [PART_OUT] = "mlp.wo"};
static const char *const moe[PART_COUNT] = {[PART_NORM] = "layer_norm",
                                            [PART_ROUTER] = "mlp.router.classifier",
                                            [PART_EXPERT] = "mlp.experts.expert_",
                                            [PART_IN] = "wi",
                                            [PART_GATE] = "wi_0",
                                            [PART_UP] = "wi_1",
                                            [PART_OUT] = "wo"};

/* transformers' rule, under which even a count of 0 gives the second block experts. */
static bool has_experts(const struct architecture *a, enum stack stack, int block) {
    const int64_t step = architecture_layers(a, stack) / max_of(a->sparse_layers[stack], 1);
    return step == 1 || (step > 1 && block % step == 1);
}

static struct layer_list list_layers(const struct architecture *a) {
    const struct layer_list list = t5_list_layers(a);
    for (struct layer_spec *layer = list.items; layer < list.items + list.count; layer++) {
        if (layer->kind != LAYER_FFN) continue;
        if (has_experts(a, layer->stack, layer->block)) layer->kind = LAYER_MOE;
        layer->names = layer->kind == LAYER_MOE ? moe : dense;
    }
    return list;
}

static const struct series series = {32128, ACTIVATION_RELU, false, true, "google-t5/t5-small"};

static const struct preset presets[] = {
    // clang-format off
    {"switch-base-8",    &series,  768,  3072,  64,  12, 12, 12,   8},
    {"switch-base-16",   &series,  768,  3072,  64,  12, 12, 12,  16},
    {"switch-base-32",   &series,  768,  3072,  64,  12, 12, 12,  32},
    {"switch-base-64",   &series,  768,  3072,  64,  12, 12, 12,  64},
    {"switch-base-128",  &series,  768,  3072,  64,  12, 12, 12, 128},
    {"switch-base-256",  &series,  768,  3072,  64,  12, 12, 12, 256},
    {"switch-large-128", &series, 1024,  4096,  64,  16, 24, 24, 128},
    {0},
    // clang-format on
};

const struct family switch_family = {
    .model_type = "switch_transformers",
    .class_prefix = "SwitchTransformers",
    .list_layers = list_layers,
    .defaults = {T5_DEFAULTS, .vocab_size = 32128, .d_model = 768, .d_ff = 2048, .heads = 12,
                 .encoder_layers = 12, .activation = ACTIVATION_RELU, .tied = true, .experts = 8,
                 .expert_capacity = 64, .sparse_layers = {3, 3}, .router_jitter = 0.01,
                 .router_aux_loss = 0.001, .router_z_loss = 0.001},
    .copies_embedding = true,
    .presets = presets,
};
