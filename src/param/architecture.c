#include "param/architecture.h"

#include "base/memory.h"

#include <string.h>

enum generation { T5_1_0, T5_1_1 };

static const struct preset {
    const char *name;
    enum generation generation;
    int32_t d_model, d_ff, d_kv, heads, layers;
} presets[] = {
    // clang-format off
    {"t5-small",      T5_1_0,  512,  2048,  64,   8,  6},
    {"t5-base",       T5_1_0,  768,  3072,  64,  12, 12},
    {"t5-large",      T5_1_0, 1024,  4096,  64,  16, 24},
    {"t5-3b",         T5_1_0, 1024, 16384, 128,  32, 24},
    {"t5-11b",        T5_1_0, 1024, 65536, 128, 128, 24},
    {"t5-v1_1-small", T5_1_1,  512,  1024,  64,   6,  8},
    {"t5-v1_1-base",  T5_1_1,  768,  2048,  64,  12, 12},
    {"t5-v1_1-large", T5_1_1, 1024,  2816,  64,  16, 24},
    {"t5-v1_1-xl",    T5_1_1, 2048,  5120,  64,  32, 24},
    {"t5-v1_1-xxl",   T5_1_1, 4096, 10240,  64,  64, 24},
    {"flan-t5-small", T5_1_1,  512,  1024,  64,   6,  8},
    {"flan-t5-base",  T5_1_1,  768,  2048,  64,  12, 12},
    {"flan-t5-large", T5_1_1, 1024,  2816,  64,  16, 24},
    {"flan-t5-xl",    T5_1_1, 2048,  5120,  64,  32, 24},
    {"flan-t5-xxl",   T5_1_1, 4096, 10240,  64,  64, 24},
    // clang-format on
};

static struct architecture architecture_of(const struct preset *preset) {
    const bool is_original = preset->generation == T5_1_0;
    return (struct architecture){
        .vocab_size = 32128,
        .d_model = preset->d_model,
        .d_ff = preset->d_ff,
        .d_kv = preset->d_kv,
        .heads = preset->heads,
        .encoder_layers = preset->layers,
        .decoder_layers = preset->layers,
        .buckets = 32,
        .max_distance = 128,
        .activation = is_original ? ACTIVATION_RELU : ACTIVATION_GELU_TANH,
        .gated = !is_original,
        .tied = is_original,
        .scales_output = is_original,
        .start_id = 0,
        .end_id = 1,
        .pad_id = 0,
        .dropout = 0.1,
        .norm_epsilon = 1e-6,
        .initializer_factor = 1,
    };
}

bool architecture_preset(struct architecture *out, const char *name) {
    for (size_t i = 0; i < COUNT_OF(presets); i++) {
        if (strcmp(presets[i].name, name) != 0) continue;
        *out = architecture_of(&presets[i]);
        return true;
    }
    return false;
}

void architecture_list_presets(struct buffer *names) {
    for (size_t i = 0; i < COUNT_OF(presets); i++)
        buffer_printf(names, "%s%s", i ? ", " : "", presets[i].name);
}
