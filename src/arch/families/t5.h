/* t5.h: what the families that are built on T5 share with it. */
#pragma once
#include "arch/architecture.h"

#define T5_DEFAULTS                                                              \
    .d_kv = 64, .buckets = 32, .max_distance = 128, .end_id = 1, .dropout = 0.1, \
    .norm_epsilon = 1e-6, .initializer_factor = 1
#define MT5_DEFAULTS                                                             \
    T5_DEFAULTS, .vocab_size = 250112, .d_model = 512, .d_ff = 1024, .heads = 6, \
                 .encoder_layers = 8, .activation = ACTIVATION_GELU_TANH, .gated = true

struct layer_list t5_list_layers(const struct architecture *a);
