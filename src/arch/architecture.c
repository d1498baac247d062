#include "arch/architecture.h"

#include "base/memory.h"

#include <string.h>

enum lineage { T5_1_0, T5_1_1, MT5, UMT5, BYT5, CODET5, UL2, SWITCH };

static const struct traits {
    enum family family;
    int32_t vocab_size;
    enum activation activation;
    bool gated, tied;
    const char *tokenizer;
} lineages[] = {
    // clang-format off
    [T5_1_0] = {FAMILY_T5,      32128, ACTIVATION_RELU,      false, true,  "google-t5/t5-small"},
    [T5_1_1] = {FAMILY_T5,      32128, ACTIVATION_GELU_TANH, true,  false, "google-t5/t5-small"},
    [MT5]    = {FAMILY_MT5,    250112, ACTIVATION_GELU_TANH, true,  false, "google/mt5-small"},
    [UMT5]   = {FAMILY_UMT5,   256384, ACTIVATION_GELU_TANH, true,  false, "google/umt5-small"},
    [BYT5]   = {FAMILY_T5,        384, ACTIVATION_GELU_TANH, true,  false, "bytes"},
    [CODET5] = {FAMILY_T5,      32100, ACTIVATION_RELU,      false, true,  "Salesforce/codet5-small"},
    [UL2]    = {FAMILY_T5,      32128, ACTIVATION_SILU,      true,  true,  "google-t5/t5-small"},
    [SWITCH] = {FAMILY_SWITCH,  32128, ACTIVATION_RELU,      false, true,  "google-t5/t5-small"},
    // clang-format on
};

static const struct preset {
    const char *name;
    enum lineage lineage;
    int32_t d_model, d_ff, d_kv, heads, encoder_layers, decoder_layers, experts;
} presets[] = {
    // clang-format off
    {"t5-small",         T5_1_0,  512,  2048,  64,   8,  6,  6,   0},
    {"t5-base",          T5_1_0,  768,  3072,  64,  12, 12, 12,   0},
    {"t5-large",         T5_1_0, 1024,  4096,  64,  16, 24, 24,   0},
    {"t5-3b",            T5_1_0, 1024, 16384, 128,  32, 24, 24,   0},
    {"t5-11b",           T5_1_0, 1024, 65536, 128, 128, 24, 24,   0},
    {"t5-v1_1-small",    T5_1_1,  512,  1024,  64,   6,  8,  8,   0},
    {"t5-v1_1-base",     T5_1_1,  768,  2048,  64,  12, 12, 12,   0},
    {"t5-v1_1-large",    T5_1_1, 1024,  2816,  64,  16, 24, 24,   0},
    {"t5-v1_1-xl",       T5_1_1, 2048,  5120,  64,  32, 24, 24,   0},
    {"t5-v1_1-xxl",      T5_1_1, 4096, 10240,  64,  64, 24, 24,   0},
    {"flan-t5-small",    T5_1_1,  512,  1024,  64,   6,  8,  8,   0},
    {"flan-t5-base",     T5_1_1,  768,  2048,  64,  12, 12, 12,   0},
    {"flan-t5-large",    T5_1_1, 1024,  2816,  64,  16, 24, 24,   0},
    {"flan-t5-xl",       T5_1_1, 2048,  5120,  64,  32, 24, 24,   0},
    {"flan-t5-xxl",      T5_1_1, 4096, 10240,  64,  64, 24, 24,   0},
    {"mt5-small",        MT5,     512,  1024,  64,   6,  8,  8,   0},
    {"mt5-base",         MT5,     768,  2048,  64,  12, 12, 12,   0},
    {"mt5-large",        MT5,    1024,  2816,  64,  16, 24, 24,   0},
    {"mt5-xl",           MT5,    2048,  5120,  64,  32, 24, 24,   0},
    {"mt5-xxl",          MT5,    4096, 10240,  64,  64, 24, 24,   0},
    {"umt5-small",       UMT5,    512,  1024,  64,   6,  8,  8,   0},
    {"umt5-base",        UMT5,    768,  2048,  64,  12, 12, 12,   0},
    {"umt5-xl",          UMT5,   2048,  5120,  64,  32, 24, 24,   0},
    {"umt5-xxl",         UMT5,   4096, 10240,  64,  64, 24, 24,   0},
    {"byt5-small",       BYT5,   1472,  3584,  64,   6, 12,  4,   0},
    {"byt5-base",        BYT5,   1536,  3968,  64,  12, 18,  6,   0},
    {"byt5-large",       BYT5,   1536,  3840,  64,  16, 36, 12,   0},
    {"byt5-xl",          BYT5,   2560,  6720,  64,  32, 36, 12,   0},
    {"byt5-xxl",         BYT5,   4672, 12352,  64,  64, 36, 12,   0},
    {"codet5-small",     CODET5,  512,  2048,  64,   8,  6,  6,   0},
    {"codet5-base",      CODET5,  768,  3072,  64,  12, 12, 12,   0},
    {"codet5-large",     CODET5, 1024,  4096,  64,  16, 24, 24,   0},
    {"ul2",              UL2,    4096, 16384, 256,  16, 32, 32,   0},
    {"switch-base-8",    SWITCH,  768,  3072,  64,  12, 12, 12,   8},
    {"switch-base-16",   SWITCH,  768,  3072,  64,  12, 12, 12,  16},
    {"switch-base-32",   SWITCH,  768,  3072,  64,  12, 12, 12,  32},
    {"switch-base-64",   SWITCH,  768,  3072,  64,  12, 12, 12,  64},
    {"switch-base-128",  SWITCH,  768,  3072,  64,  12, 12, 12, 128},
    {"switch-base-256",  SWITCH,  768,  3072,  64,  12, 12, 12, 256},
    {"switch-large-128", SWITCH, 1024,  4096,  64,  16, 24, 24, 128},
    // clang-format on
};

/* transformers' rule, under which even a count of 0 makes the second layer sparse. */
bool architecture_is_sparse(const struct architecture *a, enum stack stack, int layer) {
    if (a->experts == 0) return false;
    const int64_t step = architecture_layers(a, stack) / max_of(a->sparse_layers[stack], 1);
    return step == 1 || (step > 1 && layer % step == 1);
}

static void add_experts(struct architecture *a, int32_t experts) {
    a->experts = experts;
    a->expert_capacity = 64;
    a->sparse_layers[STACK_ENCODER] = a->encoder_layers / 2;
    a->sparse_layers[STACK_DECODER] = a->decoder_layers / 2;
    a->router_jitter = 0.01;
    a->router_aux_loss = a->router_z_loss = 0.001;
}

static struct architecture architecture_of(const struct preset *preset) {
    const struct traits *traits = &lineages[preset->lineage];
    struct architecture architecture = {
        .family = traits->family,
        .vocab_size = traits->vocab_size,
        .d_model = preset->d_model,
        .d_ff = preset->d_ff,
        .d_kv = preset->d_kv,
        .heads = preset->heads,
        .encoder_layers = preset->encoder_layers,
        .decoder_layers = preset->decoder_layers,
        .buckets = 32,
        .max_distance = 128,
        .activation = traits->activation,
        .gated = traits->gated,
        .tied = traits->tied,
        .scales_output = traits->tied,
        .start_id = 0,
        .end_id = 1,
        .pad_id = 0,
        .dropout = 0.1,
        .norm_epsilon = 1e-6,
        .initializer_factor = 1,
    };
    if (preset->experts) add_experts(&architecture, preset->experts);
    return architecture;
}

const char *architecture_preset(struct architecture *out, const char *name) {
    for (size_t i = 0; i < COUNT_OF(presets); i++) {
        if (strcmp(presets[i].name, name) != 0) continue;
        *out = architecture_of(&presets[i]);
        return lineages[presets[i].lineage].tokenizer;
    }
    return NULL;
}

void architecture_list_presets(struct buffer *names) {
    for (size_t i = 0; i < COUNT_OF(presets); i++)
        buffer_printf(names, "%s%s", i ? ", " : "", presets[i].name);
}
