/* t5gemma2.c: the text model of T5Gemma 2. Its layers are Gemma 3's, its stacks have one embedding,
 * and the decoder's self-attention also sees the encoder's output, in place of a cross-attention.
 */
#include "arch/families/t5gemma.h"

static const char *const embedding[PART_COUNT] = {
    [PART_TABLE] = "embed_tokens", [PART_IMAGE_END] = "embed_tokens.eoi_embedding"};
static const char *const attention[PART_COUNT] = {
    GEMMA_ATTENTION_NAMES("self_attn"), [PART_Q_NORM] = "self_attn.q_norm",
    [PART_K_NORM] = "self_attn.k_norm"};

static struct layer_list list_layers(const struct architecture *a) {
    const struct layer_list list = gemma_list_layers(a, false);
    for (struct layer_spec *layer = list.items; layer < list.items + list.count; layer++) {
        if (layer->kind == LAYER_EMBEDDING) layer->names = embedding;
        if (layer->kind != LAYER_SELF_ATTENTION) continue;
        layer->names = attention;
        layer->sees_source = layer->stack == STACK_DECODER;
        if (layer->stack == STACK_DECODER) continue;
        const int32_t window = a->attention[STACK_ENCODER].window; /* Both ways together. */
        layer->window.before = (window - 1) / 2;
        layer->window.after = window / 2;
    }
    return list;
}

/* ---- config.json ---- */

/* transformers never applies this family's "attn_logit_softcapping". */
static status read_own(struct architecture *stack, const json_t *keys) {
    struct stack_attention *own = &stack->attention[STACK_ENCODER];
    const json_t *rotations = config_given(keys, "rope_parameters");
    TRY(config_read_whole(&own->full_period, keys, "sliding_window_pattern", 1, MOST_LAYERS));
    TRY(gemma_read_positive(&own->sliding.base, keys, "rope_local_base_freq"));
    TRY(gemma_read_rotary(&own->sliding, rotations, "sliding_attention"));
    return gemma_read_rotary(&own->full, rotations, "full_attention");
}

static status read_config(struct architecture *out, const json_t *root) {
    const json_t *encoder = json_object_get(root, "encoder");
    TRY(gemma_read_config(out, root, json_object_get(encoder, "text_config"),
                          "\"text_config\" of \"encoder\"", read_own));
    TRY(config_read_whole(&out->image_end_id, encoder, "eoi_token_index", 0, MOST_VOCABULARY));
    bool shares = true;
    TRY(config_read_flag(&shares, root, SHARING_KEY));
    out->has_decoder_embedding = !shares && !out->tied;
    if (out->decoder.d_model == out->d_model) return OK;
    return fail(STATUS_BAD_INPUT,
                "the encoder and the decoder must have the same \"hidden_size\".");
}

static json_t *describe_stack(const struct architecture *a, enum stack stack) {
    json_t *keys = gemma_describe_stack(a, stack);
    json_object_set_new(keys, "rope_parameters",
                        json_pack("{so so}", "sliding_attention",
                                  gemma_describe_rotary(a->attention[stack].sliding),
                                  "full_attention",
                                  gemma_describe_rotary(a->attention[stack].full)));
    return keys;
}

static void write_config(json_t *root, const struct architecture *a) {
    gemma_write_root(root, a);
    json_object_set_new(root, "is_encoder_decoder", json_true()); /* transformers takes no other. */
    json_object_update_new(root,
                           json_pack("{s{so si} so}", "encoder", "text_config",
                                     describe_stack(a, STACK_ENCODER), "eoi_token_index",
                                     a->image_end_id, "decoder", describe_stack(a, STACK_DECODER)));
    if (a->has_decoder_embedding) json_object_set_new(root, SHARING_KEY, json_false());
}

/* ---- Presets ---- */

static const struct series series = {262144, ACTIVATION_GELU_TANH, true, true,
                                     "google/t5gemma-2-270m-270m"};

static const struct preset presets[] = {
    // clang-format off
    {"t5gemma-2-270m-270m", &series,  640,  2048, 256, 4, 18, 18, 0},
    {"t5gemma-2-1b-1b",     &series, 1152,  6912, 256, 4, 26, 26, 0},
    {"t5gemma-2-4b-4b",     &series, 2560, 10240, 256, 8, 34, 34, 0},
    {0},
    // clang-format on
};

static void complete_preset(struct architecture *out, const struct preset *preset) {
    const bool is_largest = string_ends_with(preset->name, "-4b");
    out->key_heads = is_largest ? 4 : 1;
    out->decoder = architecture_widths(out, STACK_ENCODER);
    for (struct stack_attention *own = out->attention; own < out->attention + STACK_COUNT; own++) {
        own->query_scalar = 0;
        own->window = is_largest ? 1024 : 512;
        own->full.stretch = 8;
    }
}

#define ATTENTION_DEFAULTS \
    { .query_scalar = 256, .full = {1e6, 1}, .sliding = {1e4, 1}, .window = 4096, .full_period = 6 }

static const char *const for_images[] = {"model.encoder.vision_tower.",
                                         "model.encoder.multi_modal_projector.", NULL};

const struct family t5gemma2_family = {
    .model_type = "t5gemma2",
    .class_prefix = "T5Gemma2",
    .list_layers = list_layers,
    .defaults = {GEMMA_DEFAULTS, .vocab_size = 262208, .image_end_id = 256000,
                 .attention = {ATTENTION_DEFAULTS, ATTENTION_DEFAULTS}},
    .logit_scaling = SCALING_NEVER,
    .presets = presets,
    .complete_preset = complete_preset,
    .read_config = read_config,
    .write_config = write_config,
    .tables = &gemma_tables,
    .in_memory = {"model.encoder.", "model.encoder.text_model."},
    .passed_through = for_images,
};
