/* longt5.c: LongT5, which is T5 with a window on the encoder's self-attention. The transient-global
 * kind adds a global token for each block of the source. */
#include "arch/families/longt5.h"

#include "arch/config.h"
#include "arch/config_values.h"
#include "arch/families/t5.h"

#include <string.h>

#define ATTENTION_NAMES(module)                                                 \
    [PART_NORM] = "layer_norm", [PART_Q] = module ".q", [PART_K] = module ".k", \
    [PART_V] = module ".v", [PART_O] = module ".o",                             \
    [PART_POSITION_BIAS] = module ".relative_attention_bias"
#define GLOBAL_MODULE "TransientGlobalSelfAttention"

static const char *const local[PART_COUNT] = {ATTENTION_NAMES("LocalSelfAttention")};
static const char *const transient_global[PART_COUNT] = {
    ATTENTION_NAMES(GLOBAL_MODULE), [PART_GLOBAL_NORM] = GLOBAL_MODULE ".global_input_layer_norm",
    [PART_GLOBAL_BIAS] = GLOBAL_MODULE ".global_relative_attention_bias"};

static struct layer_list list_layers(const struct architecture *a) {
    const struct layer_list list = t5_list_layers(a);
    for (struct layer_spec *layer = list.items; layer < list.items + list.count; layer++) {
        if (layer->kind != LAYER_SELF_ATTENTION || layer->stack != STACK_ENCODER) continue;
        layer->window = (struct window){true, a->local_radius, a->local_radius};
        layer->global_block_size = architecture_global_block_size(a);
        layer->names = a->has_global_tokens ? transient_global : local;
    }
    return list;
}

/* ---- config.json ---- */

#define KIND_KEY "encoder_attention_type"
static const char *const kinds[] = {"local", "transient-global"}; /* By has_global_tokens. */

static status read_config(struct architecture *out, const json_t *root) {
    enum { MOST = 1 << 20 };
    const char *kind = kinds[false];
    TRY(config_read_t5(out, root));
    TRY(config_read_whole(&out->local_radius, root, "local_radius", 0, MOST));
    TRY(config_read_whole(&out->global_block_size, root, "global_block_size", 1, MOST));
    TRY(config_read_text(&kind, root, KIND_KEY));
    out->has_global_tokens = strcmp(kind, kinds[true]) == 0;
    if (strcmp(kind, kinds[out->has_global_tokens]) == 0) return OK;
    return fail(STATUS_BAD_INPUT, "\"" KIND_KEY "\" must be \"%s\" or \"%s\".", kinds[0], kinds[1]);
}

static void write_config(json_t *root, const struct architecture *a) {
    config_write_t5(root, a);
    json_object_update_new(root, json_pack("{ss si si}", KIND_KEY, kinds[a->has_global_tokens],
                                           "local_radius", a->local_radius, "global_block_size",
                                           a->global_block_size));
}

/* ---- Presets ---- */

static const struct series series = {32128, ACTIVATION_GELU_TANH, true, false,
                                     "google-t5/t5-small"};

static const struct preset presets[] = {
    // clang-format off
    {"long-t5-local-base",    &series,  768, 2048, 64, 12, 12, 12, 0},
    {"long-t5-local-large",   &series, 1024, 2816, 64, 16, 24, 24, 0},
    {"long-t5-tglobal-base",  &series,  768, 2048, 64, 12, 12, 12, 0},
    {"long-t5-tglobal-large", &series, 1024, 2816, 64, 16, 24, 24, 0},
    {"long-t5-tglobal-xl",    &series, 2048, 5120, 64, 32, 24, 24, 0},
    {0},
    // clang-format on
};

static void complete_preset(struct architecture *out, const struct preset *preset) {
    out->has_global_tokens = strstr(preset->name, "-tglobal-");
}

const struct family longt5_family = {
    .model_type = "longt5",
    .class_prefix = "LongT5",
    .list_layers = list_layers,
    .defaults = {T5_DEFAULTS, .vocab_size = 32128, .d_model = 512, .d_ff = 2048, .heads = 8,
                 .encoder_layers = 6, .activation = ACTIVATION_RELU, .tied = true,
                 .local_radius = 127, .global_block_size = 16},
    .copies_embedding = true,
    .presets = presets,
    .complete_preset = complete_preset,
    .read_config = read_config,
    .write_config = write_config,
};

bool longt5_convert(struct architecture *a, bool has_global_tokens) {
    if (a->family->list_layers == t5_list_layers) {
        a->family = &longt5_family;
        a->local_radius = longt5_family.defaults.local_radius;
        a->global_block_size = longt5_family.defaults.global_block_size;
    }
    if (a->family != &longt5_family) return false;
    a->has_global_tokens = has_global_tokens;
    return true;
}
