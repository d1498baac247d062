/* mt5.c: mT5, which has the layers of T5 1.1. */
#include "arch/families/t5.h"

static const struct series mt5 = {250112, ACTIVATION_GELU_TANH, true, false, "google/mt5-small"};

static const struct preset presets[] = {
    // clang-format off
    {"mt5-small", &mt5,  512,  1024,  64,   6,  8,  8, 0},
    {"mt5-base",  &mt5,  768,  2048,  64,  12, 12, 12, 0},
    {"mt5-large", &mt5, 1024,  2816,  64,  16, 24, 24, 0},
    {"mt5-xl",    &mt5, 2048,  5120,  64,  32, 24, 24, 0},
    {"mt5-xxl",   &mt5, 4096, 10240,  64,  64, 24, 24, 0},
    {0},
    // clang-format on
};

const struct family mt5_family = {
    .model_type = "mt5",
    .class_prefix = "MT5",
    .list_layers = t5_list_layers,
    .defaults = {MT5_DEFAULTS},
    .logit_scaling = SCALING_NEVER,
    .presets = presets,
};
