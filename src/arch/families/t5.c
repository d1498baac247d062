/* t5.c: T5 1.0 and 1.1, and the models that differ from them only in sizes and flags. */
#include "arch/families/t5.h"

#include "base/memory.h"

#include <stdio.h>

typedef const char *const part_names[PART_COUNT];
static part_names embedding = {[PART_TABLE] = EMBEDDING_MODULE},
                  decoder_embedding = {[PART_TABLE] = "decoder.embed_tokens"},
                  head = {[PART_TABLE] = HEAD_MODULE};
static part_names final_norm = {[PART_NORM] = "final_layer_norm"};
static part_names self_attention = {
    [PART_NORM] = "layer_norm",   [PART_Q] = "SelfAttention.q",
    [PART_K] = "SelfAttention.k", [PART_V] = "SelfAttention.v",
    [PART_O] = "SelfAttention.o", [PART_POSITION_BIAS] = "SelfAttention.relative_attention_bias"};
static part_names cross_attention = {[PART_NORM] = "layer_norm",
                                     [PART_Q] = "EncDecAttention.q",
                                     [PART_K] = "EncDecAttention.k",
                                     [PART_V] = "EncDecAttention.v",
                                     [PART_O] = "EncDecAttention.o"};
static part_names ffn = {[PART_NORM] = "layer_norm",
                         [PART_IN] = "DenseReluDense.wi",
                         [PART_GATE] = "DenseReluDense.wi_0",
                         [PART_UP] = "DenseReluDense.wi_1",
                         [PART_OUT] = "DenseReluDense.wo"};

static void add_stack(struct layer_list *list, const struct architecture *a, enum stack stack) {
    const struct layer_spec sublayers[] = {
        {LAYER_SELF_ATTENTION, stack, .is_causal = stack == STACK_DECODER, .names = self_attention},
        {LAYER_CROSS_ATTENTION, stack, .names = cross_attention},
        {LAYER_FFN, stack, .names = ffn},
    };
    const bool follows_encoder = list->count > 0;
    const bool is_apart = follows_encoder && a->has_decoder_embedding;
    layer_list_add(list, (struct layer_spec){LAYER_EMBEDDING, stack,
                                             .is_tied = follows_encoder && !is_apart,
                                             .names = is_apart ? decoder_embedding : embedding});
    int site = 0;
    for (int block = 0; block < architecture_layers(a, stack); block++)
        for (int i = 0, place = 0; i < (int)COUNT_OF(sublayers); i++) {
            if (sublayers[i].kind == LAYER_CROSS_ATTENTION && !follows_encoder) continue;
            struct layer_spec *layer = layer_list_add(list, sublayers[i]);
            layer->block = block;
            layer->site = site++;
            layer->has_position_bias = layer->kind == LAYER_SELF_ATTENTION && block == 0;
            snprintf(layer->prefix, sizeof layer->prefix, "%s.block.%d.layer.%d.",
                     stack_name(stack), block, place++);
        }
    struct layer_spec *norm = layer_list_add(
        list, (struct layer_spec){LAYER_FINAL_NORM, stack, .site = site, .names = final_norm});
    snprintf(norm->prefix, sizeof norm->prefix, "%s.", stack_name(stack));
}

struct layer_list t5_list_layers(const struct architecture *a) {
    struct layer_list list = {0};
    if (a->encoder_layers) add_stack(&list, a, STACK_ENCODER);
    if (a->decoder_layers) add_stack(&list, a, STACK_DECODER);
    const enum stack last = list.items[list.count - 1].stack;
    layer_list_add(&list,
                   (struct layer_spec){LAYER_LM_HEAD, last, .is_tied = a->tied, .names = head});
    return list;
}

static const struct series
    // clang-format off
    v1_0   = {32128, ACTIVATION_RELU,      false, true,  "google-t5/t5-small"},
    v1_1   = {32128, ACTIVATION_GELU_TANH, true,  false, "google-t5/t5-small"},
    byt5   = {  384, ACTIVATION_GELU_TANH, true,  false, "bytes"},
    codet5 = {32100, ACTIVATION_RELU,      false, true,  "Salesforce/codet5-small"},
    ul2    = {32128, ACTIVATION_SILU,      true,  true,  "google-t5/t5-small"};
// clang-format on

static const struct preset presets[] = {
    // clang-format off
    {"t5-small",      &v1_0,    512,  2048,  64,   8,  6,  6, 0},
    {"t5-base",       &v1_0,    768,  3072,  64,  12, 12, 12, 0},
    {"t5-large",      &v1_0,   1024,  4096,  64,  16, 24, 24, 0},
    {"t5-3b",         &v1_0,   1024, 16384, 128,  32, 24, 24, 0},
    {"t5-11b",        &v1_0,   1024, 65536, 128, 128, 24, 24, 0},
    {"t5-v1_1-small", &v1_1,    512,  1024,  64,   6,  8,  8, 0},
    {"t5-v1_1-base",  &v1_1,    768,  2048,  64,  12, 12, 12, 0},
    {"t5-v1_1-large", &v1_1,   1024,  2816,  64,  16, 24, 24, 0},
    {"t5-v1_1-xl",    &v1_1,   2048,  5120,  64,  32, 24, 24, 0},
    {"t5-v1_1-xxl",   &v1_1,   4096, 10240,  64,  64, 24, 24, 0},
    {"flan-t5-small", &v1_1,    512,  1024,  64,   6,  8,  8, 0},
    {"flan-t5-base",  &v1_1,    768,  2048,  64,  12, 12, 12, 0},
    {"flan-t5-large", &v1_1,   1024,  2816,  64,  16, 24, 24, 0},
    {"flan-t5-xl",    &v1_1,   2048,  5120,  64,  32, 24, 24, 0},
    {"flan-t5-xxl",   &v1_1,   4096, 10240,  64,  64, 24, 24, 0},
    {"byt5-small",    &byt5,   1472,  3584,  64,   6, 12,  4, 0},
    {"byt5-base",     &byt5,   1536,  3968,  64,  12, 18,  6, 0},
    {"byt5-large",    &byt5,   1536,  3840,  64,  16, 36, 12, 0},
    {"byt5-xl",       &byt5,   2560,  6720,  64,  32, 36, 12, 0},
    {"byt5-xxl",      &byt5,   4672, 12352,  64,  64, 36, 12, 0},
    {"codet5-small",  &codet5,  512,  2048,  64,   8,  6,  6, 0},
    {"codet5-base",   &codet5,  768,  3072,  64,  12, 12, 12, 0},
    {"codet5-large",  &codet5, 1024,  4096,  64,  16, 24, 24, 0},
    {"ul2",           &ul2,    4096, 16384, 256,  16, 32, 32, 0},
    {0},
    // clang-format on
};

const struct family t5_family = {
    .model_type = "t5",
    .class_prefix = "T5",
    .list_layers = t5_list_layers,
    .defaults = {T5_DEFAULTS, .vocab_size = 32128, .d_model = 512, .d_ff = 2048, .heads = 8,
                 .encoder_layers = 6, .activation = ACTIVATION_RELU, .tied = true},
    .presets = presets,
};
