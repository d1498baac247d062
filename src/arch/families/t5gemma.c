/* t5gemma.c: T5Gemma, whose stacks are Gemma 2's layers and may differ in width. Each has its own
 * embedding, and the head is the decoder's. */
#include "arch/families/t5gemma.h"

#include "base/memory.h"
#include "base/model_json.h"

#include <stdio.h>

/* ---- Layers ---- */

const struct table_names gemma_tables = {
    "model.encoder.embed_tokens.weight", "model.encoder.embed_tokens.weight",
    "model.decoder.embed_tokens.weight", "lm_head.out_proj.weight"};

typedef const char *const part_names[PART_COUNT];
static part_names embedding = {[PART_TABLE] = "embed_tokens"},
                  head = {[PART_TABLE] = "lm_head.out_proj"}, final_norm = {[PART_NORM] = "norm"};
static part_names self_attention = {GEMMA_ATTENTION_NAMES("self_attn")},
                  cross_attention = {GEMMA_ATTENTION_NAMES("cross_attn")};
static part_names ffn = {[PART_NORM] = "pre_feedforward_layernorm",
                         [PART_POST_NORM] = "post_feedforward_layernorm",
                         [PART_GATE] = "mlp.gate_proj",
                         [PART_UP] = "mlp.up_proj",
                         [PART_OUT] = "mlp.down_proj"};

static bool slides(const struct stack_attention *attention, int block) {
    return ((block + 1) % attention->full_period != 0) != attention->breaks_period[block];
}

static double query_scalar(const struct architecture *a, enum stack stack) {
    const double given = a->attention[stack].query_scalar;
    return given ? given : architecture_widths(a, stack).d_kv;
}

/* The encoder's window is that of Google's code and transformers 4. Version 5 sees one token more
 * each way. */
static void add_block(struct layer_list *list, const struct architecture *a, enum stack stack,
                      int block, bool has_cross_attention) {
    const struct stack_attention *attention = &a->attention[stack];
    const bool is_sliding = slides(attention, block);
    const double scale = 1 / sqrt(query_scalar(a, stack));
    const struct layer_spec sublayers[] = {
        {LAYER_SELF_ATTENTION, stack, block, .is_causal = stack == STACK_DECODER, .scale = scale,
         .cap = attention->cap,
         .window = {is_sliding, attention->window - 1, attention->window - 1},
         .rotary = is_sliding ? attention->sliding : attention->full, .names = self_attention},
        {LAYER_CROSS_ATTENTION, stack, block, .scale = scale, .cap = attention->cap,
         .names = cross_attention},
        {LAYER_FFN, stack, block, .names = ffn},
    };
    for (int i = 0; i < (int)COUNT_OF(sublayers); i++) {
        if (sublayers[i].kind == LAYER_CROSS_ATTENTION && !has_cross_attention) continue;
        struct layer_spec *layer = layer_list_add(list, sublayers[i]);
        layer->site = block * (int)COUNT_OF(sublayers) + i;
        snprintf(layer->prefix, sizeof layer->prefix, "model.%s.layers.%d.", stack_name(stack),
                 block);
    }
}

struct layer_list gemma_list_layers(const struct architecture *a, bool has_cross_attention) {
    struct layer_list list = {0};
    int table = 0; /* The last embedding that has one of its own. */
    for (enum stack stack = 0; stack < STACK_COUNT; stack++) {
        const bool is_decoder = stack == STACK_DECODER;
        struct layer_spec outer = {
            LAYER_EMBEDDING, stack, .is_tied = is_decoder && !a->has_decoder_embedding,
            .scale = sqrt(architecture_widths(a, stack).d_model), .names = embedding};
        snprintf(outer.prefix, sizeof outer.prefix, "model.%s.", stack_name(stack));
        if (!outer.is_tied) table = (int)list.count;
        layer_list_add(&list, outer);
        for (int block = 0; block < architecture_layers(a, stack); block++)
            add_block(&list, a, stack, block, is_decoder && has_cross_attention);
        const int site = list.items[list.count - 1].site + 1;
        struct layer_spec *norm = layer_list_add(
            &list, (struct layer_spec){LAYER_FINAL_NORM, stack, .site = site, .names = final_norm});
        memcpy(norm->prefix, outer.prefix, sizeof norm->prefix);
    }
    layer_list_add(&list, (struct layer_spec){LAYER_LM_HEAD, STACK_DECODER, .is_tied = a->tied,
                                              .tied_to = table, .names = head});
    return list;
}

static struct layer_list list_layers(const struct architecture *a) {
    return gemma_list_layers(a, true);
}

/* ---- Reading config.json ---- */

static const char *const layer_types[] = {"full_attention", "sliding_attention"};
static const double largest = 1e12; /* Of a cap, a base or a factor. */

status gemma_read_positive(double *out, const json_t *keys, const char *key) {
    TRY(config_read_real(out, keys, key, largest));
    if (*out > 0 || !config_given(keys, key)) return OK;
    return fail(STATUS_BAD_INPUT, "\"%s\" must be above 0.", key);
}

static status read_cap(double *out, const json_t *keys, const char *key) {
    if (json_is_null(json_object_get(keys, key))) *out = 0;
    return gemma_read_positive(out, keys, key);
}

status gemma_read_rotary(struct rotary_positions *out, const json_t *keys, const char *key) {
    const json_t *given = config_given(keys, key);
    const char *type = "default";
    double share = 1;
    TRY(gemma_read_positive(&out->base, given, "rope_theta"));
    TRY(config_read_text(&type, given, "type"));
    TRY(config_read_text(&type, given, "rope_type"));
    TRY(config_read_real(&share, given, "partial_rotary_factor", largest));
    if (share == 1 && strcmp(type, "linear") == 0)
        return gemma_read_positive(&out->stretch, given, "factor");
    if (share == 1 && strcmp(type, "default") == 0) return OK;
    return fail(STATUS_BAD_INPUT,
                "\"%s\" asks for a rotation that is not supported. Its \"rope_type\" must be "
                "\"default\" or \"linear\", of whole heads.",
                key);
}

static status read_layer_types(struct stack_attention *out, const json_t *keys, int32_t layers) {
    const json_t *types = config_given(keys, "layer_types");
    for (int block = 0; block < layers; block++) {
        const char *type = types ? json_string_value(json_array_get(types, (size_t)block))
                                 : layer_types[slides(out, block)];
        const bool is_sliding = type && strcmp(type, layer_types[true]) == 0;
        if (!type || strcmp(type, layer_types[is_sliding]) != 0)
            return fail(STATUS_BAD_INPUT,
                        "\"layer_types\" must give \"%s\" or \"%s\" for each of the %d layers.",
                        layer_types[0], layer_types[1], layers);
        if (is_sliding && json_is_null(json_object_get(keys, "sliding_window")))
            return fail(STATUS_BAD_INPUT, "layer %d slides, but \"sliding_window\" is null.",
                        block);
        out->breaks_period[block] = is_sliding != slides(out, block);
    }
    return OK;
}

static status read_sizes(struct architecture *out, const json_t *keys) {
    TRY(config_read_whole(&out->vocab_size, keys, "vocab_size", 3, MOST_VOCABULARY));
    TRY(config_read_whole(&out->d_model, keys, "hidden_size", 1, MOST_WIDTH));
    TRY(config_read_whole(&out->d_ff, keys, "intermediate_size", 1, MOST_WIDTH));
    TRY(config_read_whole(&out->d_kv, keys, "head_dim", 2, MOST_HEAD_SIZE));
    TRY(config_read_whole(&out->heads, keys, "num_attention_heads", 1, MOST_HEADS));
    TRY(config_read_whole(&out->key_heads, keys, "num_key_value_heads", 1, MOST_HEADS));
    TRY(config_read_whole(&out->encoder_layers, keys, "num_hidden_layers", 1, MOST_LAYERS));
    if (out->d_kv % 2) return fail(STATUS_BAD_INPUT, "\"head_dim\" must be even.");
    if (out->heads % out->key_heads == 0) return OK;
    return fail(STATUS_BAD_INPUT, "\"num_key_value_heads\" must divide \"num_attention_heads\".");
}

/* Reads a stack's object as if that stack were the encoder. */
static status read_stack(struct architecture *out, const json_t *keys, gemma_own_reader *read_own) {
    if (!json_is_object(keys)) return fail(STATUS_BAD_INPUT, "this must be an object, in braces.");
    struct stack_attention *attention = &out->attention[STACK_ENCODER];
    const char *activation = "gelu_pytorch_tanh";
    TRY(read_sizes(out, keys));
    TRY(config_read_text(&activation, keys, "hidden_activation"));
    TRY(config_find_activation(&out->activation, activation, "hidden_activation"));
    TRY(config_read_real(&out->norm_epsilon, keys, "rms_norm_eps", 1));
    TRY(read_cap(&out->logit_cap, keys, "final_logit_softcapping"));
    TRY(gemma_read_positive(&attention->query_scalar, keys, "query_pre_attn_scalar"));
    if (attention->query_scalar == out->d_kv) attention->query_scalar = 0;
    TRY(config_read_whole(&attention->window, keys, "sliding_window", 1, 1 << 30));
    TRY(gemma_read_positive(&attention->full.base, keys, "rope_theta"));
    TRY(gemma_read_rotary(&attention->full, keys, "rope_scaling"));
    TRY(read_own(out, keys));
    TRY(read_layer_types(attention, keys, out->encoder_layers));
    static const char *const unsupported[] = {"attention_bias", "use_bidirectional_attention"};
    for (size_t i = 0; i < COUNT_OF(unsupported); i++)
        if (json_is_true(json_object_get(keys, unsupported[i])))
            return fail(STATUS_BAD_INPUT, "\"%s\" is true, which is not supported.",
                        unsupported[i]);
    return OK;
}

static status adopt_decoder(struct architecture *out, const struct architecture *decoder) {
    out->decoder = architecture_widths(decoder, STACK_ENCODER);
    out->decoder_layers = decoder->encoder_layers;
    out->attention[STACK_DECODER] = decoder->attention[STACK_ENCODER];
    out->logit_cap = decoder->logit_cap;
    const char *differing = out->vocab_size != decoder->vocab_size       ? "vocab_size"
                            : out->activation != decoder->activation     ? "hidden_activation"
                            : out->norm_epsilon != decoder->norm_epsilon ? "rms_norm_eps"
                                                                         : NULL;
    if (!differing) return OK;
    return fail(STATUS_BAD_INPUT, "the encoder and the decoder must have the same \"%s\".",
                differing);
}

status gemma_read_config(struct architecture *out, const json_t *root, const json_t *encoder,
                         const char *encoder_place, gemma_own_reader *read_own) {
    const json_t *keys = config_given(root, "decoder") ? config_given(root, "decoder") : encoder;
    struct architecture decoder = *out;
    TRY(status_within(read_stack(out, encoder, read_own), "%s", encoder_place));
    TRY(status_within(read_stack(&decoder, keys, read_own), "\"decoder\""));
    TRY(adopt_decoder(out, &decoder));
    TRY(config_read_id(&out->start_id, keys, "bos_token_id", out));
    TRY(config_read_id(&out->pad_id, keys, "pad_token_id", out));
    TRY(config_read_end_ids(out, config_given(root, "eos_token_id") ? root : keys));
    TRY(config_read_real(&out->dropout, root, "dropout_rate", 1));
    TRY(config_read_real(&out->attention_dropout, root, "attention_dropout", 1));
    return config_read_flag(&out->tied, root, "tie_word_embeddings");
}

static status read_own(struct architecture *stack, const json_t *keys) {
    struct stack_attention *attention = &stack->attention[STACK_ENCODER];
    TRY(gemma_read_rotary(&attention->full, keys, "rope_parameters"));
    attention->sliding = attention->full;
    return read_cap(&attention->cap, keys, "attn_logit_softcapping");
}

static status read_config(struct architecture *out, const json_t *root) {
    return gemma_read_config(out, root, json_object_get(root, "encoder"), "\"encoder\"", read_own);
}

/* ---- Writing it ---- */

static json_t *real_or_null(double value) { return value ? json_real(value) : json_null(); }

/* The keys that stand both outside the stacks' objects and in them. */
static json_t *describe_shared(const struct architecture *a) {
    return json_pack("{si si so si sf sf sb}", "vocab_size", a->vocab_size, "bos_token_id",
                     a->start_id, "eos_token_id", config_end_ids(a->end_id, &a->more_end_ids),
                     "pad_token_id", a->pad_id, "dropout_rate", a->dropout, "attention_dropout",
                     a->attention_dropout, "tie_word_embeddings", a->tied);
}

void gemma_write_root(json_t *root, const struct architecture *a) {
    json_object_update_new(root, describe_shared(a));
}

json_t *gemma_describe_rotary(struct rotary_positions rotary) {
    const bool is_stretched = rotary.stretch != 1;
    return json_pack("{ss sf so*}", "rope_type", is_stretched ? "linear" : "default", "rope_theta",
                     rotary.base, "factor", is_stretched ? json_real(rotary.stretch) : NULL);
}

json_t *gemma_describe_stack(const struct architecture *a, enum stack stack) {
    const struct stack_widths widths = architecture_widths(a, stack);
    const struct stack_attention *attention = &a->attention[stack];
    const double scalar = query_scalar(a, stack); /* transformers takes only an integer. */
    json_t *types = json_array();
    for (int block = 0; block < architecture_layers(a, stack); block++)
        json_array_append_new(types, json_string(layer_types[slides(attention, block)]));
    json_t *keys = json_pack(
        "{si si si si si si ss sf so so so si so}", "hidden_size", widths.d_model,
        "intermediate_size", widths.d_ff, "head_dim", widths.d_kv, "num_attention_heads",
        widths.heads, "num_key_value_heads", widths.key_heads, "num_hidden_layers",
        architecture_layers(a, stack), "hidden_activation",
        a->activation == ACTIVATION_GELU_TANH ? "gelu_pytorch_tanh"
                                              : config_activation_name(a->activation),
        "rms_norm_eps", a->norm_epsilon, "query_pre_attn_scalar",
        scalar == floor(scalar) ? json_integer((json_int_t)scalar) : json_real(scalar),
        "attn_logit_softcapping", real_or_null(attention->cap), "final_logit_softcapping",
        real_or_null(a->logit_cap), "sliding_window", attention->window, "layer_types", types);
    json_object_update_new(keys, describe_shared(a));
    return keys;
}

/* The rotation is in the words of transformers 4, which version 5 reads too. */
static void write_config(json_t *root, const struct architecture *a) {
    gemma_write_root(root, a);
    for (enum stack stack = 0; stack < STACK_COUNT; stack++) {
        const struct rotary_positions rotary = a->attention[stack].full;
        json_t *keys = gemma_describe_stack(a, stack);
        json_object_set_new(keys, "rope_theta", json_real(rotary.base));
        if (rotary.stretch != 1)
            json_object_set_new(keys, "rope_scaling", gemma_describe_rotary(rotary));
        if (stack == STACK_DECODER)
            json_object_set_new(keys, "cross_attention_hidden_size", json_integer(a->d_model));
        json_object_set_new(root, stack_name(stack), keys);
    }
}

/* ---- Presets ---- */

static const struct series series = {256000, ACTIVATION_GELU_TANH, true, true,
                                     "google/t5gemma-s-s-prefixlm"};

static const struct preset presets[] = {
    // clang-format off
    {"t5gemma-s-s",   &series,  512,  1024,  64,  8,  8,  8, 0},
    {"t5gemma-b-b",   &series,  768,  2048,  64, 12, 12, 12, 0},
    {"t5gemma-l-l",   &series, 1024,  2816,  64, 16, 24, 24, 0},
    {"t5gemma-ml-ml", &series, 1152,  6912, 256,  4, 26, 26, 0},
    {"t5gemma-xl-xl", &series, 2048,  5120,  64, 32, 24, 24, 0},
    {"t5gemma-2b-2b", &series, 2304,  9216, 256,  8, 26, 26, 0},
    {"t5gemma-9b-2b", &series, 3584, 14336, 256, 16, 42, 26, 0},
    {"t5gemma-9b-9b", &series, 3584, 14336, 256, 16, 42, 42, 0},
    {0},
    // clang-format on
};

/* The defaults are the 2b stack's. Only that and the 9b stack group their heads. */
static void complete_preset(struct architecture *out, const struct preset *preset) {
    const struct architecture *defaults = &out->family->defaults;
    const bool is_grouped = string_ends_with(preset->name, "-2b") || strstr(preset->name, "-9b");
    out->key_heads = is_grouped ? out->heads / 2 : out->heads;
    out->decoder =
        architecture_widths(string_ends_with(preset->name, "-2b") ? defaults : out, STACK_ENCODER);
    for (enum stack stack = 0; stack < STACK_COUNT; stack++) out->attention[stack].query_scalar = 0;
}

#define ATTENTION_DEFAULTS                                                                     \
    {                                                                                          \
        .query_scalar = 256, .cap = 50, .full = {1e4, 1}, .sliding = {1e4, 1}, .window = 4096, \
        .full_period = 2                                                                       \
    }

const struct family t5gemma_family = {
    .model_type = "t5gemma",
    .class_prefix = "T5Gemma",
    .list_layers = list_layers,
    .defaults = {GEMMA_DEFAULTS, .vocab_size = 256000, .has_decoder_embedding = true,
                 .logit_cap = 30, .attention = {ATTENTION_DEFAULTS, ATTENTION_DEFAULTS}},
    .logit_scaling = SCALING_NEVER,
    .presets = presets,
    .complete_preset = complete_preset,
    .read_config = read_config,
    .write_config = write_config,
    .tables = &gemma_tables,
};
