/* umt5.c: umT5, whose layers are mT5's with a position bias in every self-attention. */
#include "arch/families/t5.h"

static struct layer_list list_layers(const struct architecture *a) {
    const struct layer_list list = t5_list_layers(a);
    for (struct layer_spec *layer = list.items; layer < list.items + list.count; layer++)
        layer->has_position_bias = layer->kind == LAYER_SELF_ATTENTION;
    return list;
}

static const struct series umt5 = {256384, ACTIVATION_GELU_TANH, true, false, "google/umt5-small"};

static const struct preset presets[] = {
    // clang-format off
    {"umt5-small", &umt5,  512,  1024,  64,   6,  8,  8, 0},
    {"umt5-base",  &umt5,  768,  2048,  64,  12, 12, 12, 0},
    {"umt5-xl",    &umt5, 2048,  5120,  64,  32, 24, 24, 0},
    {"umt5-xxl",   &umt5, 4096, 10240,  64,  64, 24, 24, 0},
    {0},
    // clang-format on
};

const struct family umt5_family = {
    .model_type = "umt5",
    .class_prefix = "UMT5",
    .list_layers = list_layers,
    .defaults = {MT5_DEFAULTS, .tied = true},
    .logit_scaling = SCALING_ONLY_IF_TIED,
    .presets = presets,
};
