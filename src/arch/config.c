#include "arch/config.h"

#include "base/memory.h"
#include "base/model_json.h"

#include <stddef.h>

enum { MOST_WIDTH = 1 << 20, MOST_VOCABULARY = 1 << 22, MOST_LAYERS = 1024 };

static const struct {
    const char *type, *class_prefix, *feed_forward;
} families[] = {
    [FAMILY_T5] = {"t5", "T5", "relu"},
    [FAMILY_MT5] = {"mt5", "MT5", "gated-gelu"},
    [FAMILY_UMT5] = {"umt5", "UMT5", "gated-gelu"},
    [FAMILY_SWITCH] = {"switch_transformers", "SwitchTransformers", "relu"},
};

/* The fallbacks are those of transformers, by family. */
enum { ABSENT = -1 };
#define AT(member) offsetof(struct architecture, member)
// clang-format off
#define ALL(value) {value, value, value, value}
#define SWITCH_ONLY(value) {ABSENT, ABSENT, ABSENT, value}

static const struct whole_key {
    const char *name;
    size_t offset;
    int32_t fallbacks[COUNT_OF(families)], least, most;
} whole_keys[] = {
    {"vocab_size", AT(vocab_size), {32128, 250112, 250112, 32128}, 2, MOST_VOCABULARY},
    {"d_model", AT(d_model), {512, 512, 512, 768}, 1, MOST_WIDTH},
    {"d_ff", AT(d_ff), {2048, 1024, 1024, 2048}, 1, MOST_WIDTH},
    {"d_kv", AT(d_kv), ALL(64), 1, 4096},
    {"num_heads", AT(heads), {8, 6, 6, 12}, 1, 4096},
    {"num_layers", AT(encoder_layers), {6, 8, 8, 12}, 1, MOST_LAYERS},
    {"num_decoder_layers", AT(decoder_layers), ALL(0) /* As many as the encoder. */, 1, MOST_LAYERS},
    {"relative_attention_num_buckets", AT(buckets), ALL(32), 4, 4096},
    {"relative_attention_max_distance", AT(max_distance), ALL(128), 2, 1 << 20},
    {"decoder_start_token_id", AT(start_id), ALL(0), 0, MOST_VOCABULARY},
    {"eos_token_id", AT(end_id), ALL(1), 0, MOST_VOCABULARY},
    {"pad_token_id", AT(pad_id), ALL(0), 0, MOST_VOCABULARY},
    {"num_experts", AT(experts), SWITCH_ONLY(8), 1, 2048},
    {"expert_capacity", AT(expert_capacity), SWITCH_ONLY(64), 1, 1 << 30},
    {"num_sparse_encoder_layers", AT(sparse_layers[STACK_ENCODER]), SWITCH_ONLY(3), 0, MOST_LAYERS + 1},
    {"num_sparse_decoder_layers", AT(sparse_layers[STACK_DECODER]), SWITCH_ONLY(3), 0, MOST_LAYERS + 1},
};

static const struct real_key {
    const char *name;
    size_t offset;
    double fallbacks[COUNT_OF(families)], limit; /* Values run from 0 to just below the limit. */
} real_keys[] = {
    {"dropout_rate", AT(dropout), ALL(0.1), 1},
    {"layer_norm_epsilon", AT(norm_epsilon), ALL(1e-6), 1},
    {"initializer_factor", AT(initializer_factor), ALL(1), 1000},
    {"router_jitter_noise", AT(router_jitter), SWITCH_ONLY(0.01), 1},
    {"router_aux_loss_coef", AT(router_aux_loss), SWITCH_ONLY(0.001), 1000},
    {"router_z_loss_coef", AT(router_z_loss), SWITCH_ONLY(0.001), 1000},
};
// clang-format on

/* An activation is written under the first of its names. */
static const struct {
    const char *name;
    enum activation activation;
} activations[] = {
    {"relu", ACTIVATION_RELU},
    {"gelu_new", ACTIVATION_GELU_TANH},
    {"gelu", ACTIVATION_GELU_ERF},
    {"silu", ACTIVATION_SILU},
    {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
    {"swish", ACTIVATION_SILU},
};

/* NULL for a key that is absent or null. */
static const json_t *given(const json_t *root, const char *key) {
    const json_t *value = json_object_get(root, key);
    return json_is_null(value) ? NULL : value;
}

static status read_whole(struct architecture *out, const json_t *root,
                         const struct whole_key *key) {
    const int32_t fallback = key->fallbacks[out->family];
    if (fallback == ABSENT) return OK;
    const json_t *value = given(root, key->name);
    if (json_is_array(value) && json_array_size(value) && strcmp(key->name, "eos_token_id") == 0)
        value = json_array_get(value, 0);
    const int64_t number = value ? model_json_whole(value, key->most) : fallback;
    if (value && number < key->least)
        return fail(STATUS_BAD_INPUT, "\"%s\" must be a whole number from %d to %d.", key->name,
                    key->least, key->most);
    if (string_ends_with(key->name, "_token_id") && number >= out->vocab_size)
        return fail(STATUS_BAD_INPUT, "\"%s\" is %d, past the \"vocab_size\" of %d.", key->name,
                    (int)number, out->vocab_size);
    *(int32_t *)((char *)out + key->offset) = (int32_t)number;
    return OK;
}

static status read_real(struct architecture *out, const json_t *root, const struct real_key *key) {
    const double fallback = key->fallbacks[out->family];
    if (fallback == ABSENT) return OK;
    const json_t *value = given(root, key->name);
    const double number = value ? json_number_value(value) : fallback;
    if ((value && !json_is_number(value)) || number < 0 || number >= key->limit)
        return fail(STATUS_BAD_INPUT, "\"%s\" must be a number, at least 0 and below %g.",
                    key->name, key->limit);
    *(double *)((char *)out + key->offset) = number;
    return OK;
}

/* These two leave `out` alone if the key is not given. */
static status read_flag(bool *out, const json_t *root, const char *key) {
    const json_t *value = given(root, key);
    if (value && !json_is_boolean(value))
        return fail(STATUS_BAD_INPUT, "\"%s\" must be true or false.", key);
    if (value) *out = json_is_true(value);
    return OK;
}

static status read_text(const char **out, const json_t *root, const char *key) {
    const json_t *value = given(root, key);
    if (value && !json_is_string(value))
        return fail(STATUS_BAD_INPUT, "\"%s\" must be a string.", key);
    if (value) *out = json_string_value(value);
    return OK;
}

static status read_feed_forward(struct architecture *out, const json_t *root) {
    const char *name = families[out->family].feed_forward;
    TRY(read_text(&name, root, "feed_forward_proj"));
    out->gated = string_starts_with(name, "gated-");
    if (strcmp(name, "gated-gelu") == 0)
        name = "gelu_new";
    else if (out->gated)
        name += strlen("gated-");
    TRY(read_text(&name, root, "dense_act_fn"));
    TRY(read_flag(&out->gated, root, "is_gated_act"));
    for (size_t i = 0; i < COUNT_OF(activations); i++) {
        out->activation = activations[i].activation;
        if (strcmp(name, activations[i].name) == 0) return OK;
    }
    return fail(STATUS_BAD_INPUT,
                "\"%s\" names the activation \"%s\". Those supported are relu, gelu, gelu_new and "
                "silu.",
                given(root, "dense_act_fn") ? "dense_act_fn" : "feed_forward_proj", name);
}

static status read_family(struct architecture *out, const json_t *root) {
    /* The first T5 folders name no type. */
    const char *type = given(root, "d_kv") ? "t5" : "";
    TRY(read_text(&type, root, "model_type"));
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        out->family = (enum family)i;
        if (strcmp(type, families[i].type) == 0) return OK;
    }
    return fail(STATUS_BAD_INPUT,
                "\"model_type\" is \"%s\". Those supported are t5, mt5, umt5 and "
                "switch_transformers.",
                type);
}

static status read_head(struct architecture *out, const json_t *root) {
    out->tied = out->family != FAMILY_MT5;
    TRY(read_flag(&out->tied, root, "tie_word_embeddings"));
    out->scales_output = out->tied && out->family != FAMILY_MT5;
    return read_flag(&out->scales_output, root, "scale_decoder_outputs");
}

static status refuse_router_bias(const json_t *root) {
    bool has_bias = false;
    TRY(read_flag(&has_bias, root, "router_bias"));
    if (!has_bias) return OK;
    return fail(STATUS_BAD_INPUT,
                "\"router_bias\" is true, and routers with a bias are not supported.");
}

static status read_architecture(struct architecture *out, const json_t *root) {
    TRY(read_family(out, root));
    for (size_t i = 0; i < COUNT_OF(whole_keys); i++) TRY(read_whole(out, root, &whole_keys[i]));
    for (size_t i = 0; i < COUNT_OF(real_keys); i++) TRY(read_real(out, root, &real_keys[i]));
    if (out->decoder_layers == 0) out->decoder_layers = out->encoder_layers;
    if (out->max_distance <= out->buckets / 2)
        return fail(STATUS_BAD_INPUT, "\"relative_attention_max_distance\" must be more than half "
                                      "of \"relative_attention_num_buckets\".");
    TRY(read_feed_forward(out, root));
    TRY(refuse_router_bias(root));
    return read_head(out, root);
}

status config_parse(struct architecture *out, const char *text, size_t size, const char *label) {
    json_t *root;
    TRY(model_json_parse(&root, text, size, label));
    memset(out, 0, sizeof *out);
    const status result = read_architecture(out, root);
    json_decref(root);
    return status_within(result, "%s", label);
}

static const char *truth(bool value) { return value ? "true" : "false"; }

static void write_feed_forward(struct buffer *text, const struct architecture *architecture) {
    size_t row = 0;
    while (activations[row].activation != architecture->activation) row++;
    const char *name = activations[row].name;
    const bool is_v1_1 = architecture->gated && architecture->activation == ACTIVATION_GELU_TANH;
    buffer_printf(text, "  \"feed_forward_proj\": \"%s%s\",\n", architecture->gated ? "gated-" : "",
                  is_v1_1 ? "gelu" : name);
    buffer_printf(text, "  \"dense_act_fn\": \"%s\",\n", name);
    buffer_printf(text, "  \"is_gated_act\": %s,\n", truth(architecture->gated));
}

void config_write(struct buffer *text, const struct architecture *architecture) {
    const char *base = (const char *)architecture;
    const enum family family = architecture->family;
    buffer_printf(text,
                  "{\n"
                  "  \"model_type\": \"%s\",\n"
                  "  \"architectures\": [\"%sForConditionalGeneration\"],\n"
                  "  \"is_encoder_decoder\": true,\n",
                  families[family].type, families[family].class_prefix);
    for (size_t i = 0; i < COUNT_OF(whole_keys); i++)
        if (whole_keys[i].fallbacks[family] != ABSENT)
            buffer_printf(text, "  \"%s\": %d,\n", whole_keys[i].name,
                          *(const int32_t *)(base + whole_keys[i].offset));
    for (size_t i = 0; i < COUNT_OF(real_keys); i++)
        if (real_keys[i].fallbacks[family] != ABSENT)
            buffer_printf(text, "  \"%s\": %s,\n", real_keys[i].name,
                          exact_real(*(const double *)(base + real_keys[i].offset)).text);
    write_feed_forward(text, architecture);
    buffer_printf(text, "  \"tie_word_embeddings\": %s,\n", truth(architecture->tied));
    buffer_printf(text, "  \"scale_decoder_outputs\": %s\n}\n", truth(architecture->scales_output));
}
