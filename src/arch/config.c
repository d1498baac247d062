#include "arch/config.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"

#include <stddef.h>
#include <stdio.h>

enum { MOST_WIDTH = 1 << 20, MOST_VOCABULARY = 1 << 22 };

#define AT(member) offsetof(struct architecture, member)

static const struct whole_key {
    const char *name;
    size_t offset;
    int32_t least, most;
    bool is_of_moe;
} whole_keys[] = {
    {"vocab_size", AT(vocab_size), 2, MOST_VOCABULARY, false},
    {"d_model", AT(d_model), 1, MOST_WIDTH, false},
    {"d_ff", AT(d_ff), 1, MOST_WIDTH, false},
    {"d_kv", AT(d_kv), 1, 4096, false},
    {"num_heads", AT(heads), 1, 4096, false},
    {"num_layers", AT(encoder_layers), 1, MOST_LAYERS, false},
    {"num_decoder_layers", AT(decoder_layers), 1, MOST_LAYERS, false},
    {"relative_attention_num_buckets", AT(buckets), 4, 4096, false},
    {"relative_attention_max_distance", AT(max_distance), 2, 1 << 20, false},
    {"decoder_start_token_id", AT(start_id), 0, MOST_VOCABULARY, false},
    {"eos_token_id", AT(end_id), 0, MOST_VOCABULARY, false},
    {"pad_token_id", AT(pad_id), 0, MOST_VOCABULARY, false},
    {"num_experts", AT(experts), 1, 2048, true},
    {"expert_capacity", AT(expert_capacity), 1, 1 << 30, true},
    {"num_sparse_encoder_layers", AT(sparse_layers[STACK_ENCODER]), 0, MOST_LAYERS + 1, true},
    {"num_sparse_decoder_layers", AT(sparse_layers[STACK_DECODER]), 0, MOST_LAYERS + 1, true},
};

static const struct real_key {
    const char *name;
    size_t offset;
    double limit; /* Values run from 0 to just below it. */
    bool is_of_moe;
} real_keys[] = {
    {"dropout_rate", AT(dropout), 1, false},
    {"layer_norm_epsilon", AT(norm_epsilon), 1, false},
    {"initializer_factor", AT(initializer_factor), 1000, false},
    {"router_jitter_noise", AT(router_jitter), 1, true},
    {"router_aux_loss_coef", AT(router_aux_loss), 1000, true},
    {"router_z_loss_coef", AT(router_z_loss), 1000, true},
};

/* transformers takes these in place of T5's own names. */
static const struct {
    const char *alias, *name;
} aliases[] = {{"hidden_size", "d_model"},
               {"num_attention_heads", "num_heads"},
               {"num_hidden_layers", "num_layers"},
               {"head_dim", "d_kv"}};

/* Marian's key. transformers' T5 has none, and goes by the tensors. */
#define SHARING_KEY "share_encoder_decoder_embeddings"
/* Only in checkpoints. A folder has a file for each module. */
#define MODULES_KEY "sentence_transformers_modules"
#define ENCODER_CLASS "EncoderModel"

static const char *const other_keys[] = {
    "model_type",   "architectures", "is_encoder_decoder",  "feed_forward_proj",     "dense_act_fn",
    "is_gated_act", SHARING_KEY,     "tie_word_embeddings", "scale_decoder_outputs", MODULES_KEY};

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

static const char *activation_name(enum activation activation) {
    size_t row = 0;
    while (activations[row].activation != activation) row++;
    return activations[row].name;
}

/* As "feed_forward_proj" has it, where "gated-gelu" stands for gelu_new. */
static struct short_text feed_forward_name(const struct architecture *a) {
    const bool is_v1_1 = a->gated && a->activation == ACTIVATION_GELU_TANH;
    struct short_text name;
    snprintf(name.text, sizeof name.text, "%s%s", a->gated ? "gated-" : "",
             is_v1_1 ? "gelu" : activation_name(a->activation));
    return name;
}

/* NULL for a key that is absent or null. */
static const json_t *given(const json_t *root, const char *key) {
    const json_t *value = json_object_get(root, key);
    return json_is_null(value) ? NULL : value;
}

/* Each reader leaves `out` alone if its key is not given. */
static status read_whole(struct architecture *out, const json_t *root,
                         const struct whole_key *key) {
    const json_t *value = given(root, key->name);
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(key->name, aliases[i].name) == 0 && given(root, aliases[i].alias))
            value = given(root, aliases[i].alias);
    if (!value || (key->is_of_moe && !out->experts)) return OK;
    if (json_is_array(value) && json_array_size(value) && strcmp(key->name, "eos_token_id") == 0)
        value = json_array_get(value, 0);
    const int64_t number = model_json_whole(value, key->most);
    if (number < key->least)
        return fail(STATUS_BAD_INPUT, "\"%s\" must be a whole number from %d to %d.", key->name,
                    key->least, key->most);
    if (string_ends_with(key->name, "_token_id") && number >= out->vocab_size)
        return fail(STATUS_BAD_INPUT, "\"%s\" is %d, past the \"vocab_size\" of %d.", key->name,
                    (int)number, out->vocab_size);
    *(int32_t *)((char *)out + key->offset) = (int32_t)number;
    return OK;
}

static status read_real(struct architecture *out, const json_t *root, const struct real_key *key) {
    const json_t *value = given(root, key->name);
    if (!value || (key->is_of_moe && !out->experts)) return OK;
    const double number = json_number_value(value);
    if (!json_is_number(value) || number < 0 || number >= key->limit)
        return fail(STATUS_BAD_INPUT, "\"%s\" must be a number, at least 0 and below %g.",
                    key->name, key->limit);
    *(double *)((char *)out + key->offset) = number;
    return OK;
}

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
    const struct short_text usual = feed_forward_name(out);
    const char *name = usual.text;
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
    for (const struct family *const *family = families; *family; family++) {
        *out = (*family)->defaults;
        out->family = *family;
        if (strcmp(type, (*family)->model_type) == 0) return OK;
    }
    AUTO(buffer_free) struct buffer known = {0};
    for (const struct family *const *family = families; *family; family++)
        buffer_printf(&known, "%s%s",
                      !known.size ? ""
                      : family[1] ? ", "
                                  : " and ",
                      (*family)->model_type);
    return fail(STATUS_BAD_INPUT, "\"model_type\" is \"%s\". Those supported are %s.", type,
                known.bytes);
}

static status read_head(struct architecture *out, const json_t *root) {
    TRY(read_flag(&out->tied, root, "tie_word_embeddings"));
    out->scales_output = out->tied && out->family->logit_scaling != SCALING_NEVER;
    bool shares = true;
    TRY(read_flag(&shares, root, SHARING_KEY));
    out->has_decoder_embedding = !shares && !out->tied;
    return read_flag(&out->scales_output, root, "scale_decoder_outputs");
}

static status refuse_unfollowed_keys(const json_t *root) {
    if (given(root, "transformers_weights"))
        return fail(STATUS_BAD_INPUT,
                    "\"transformers_weights\" names another file for the weights, and is not "
                    "followed. Remove the key, and name that file in place of the folder.");
    bool has_bias = false;
    TRY(read_flag(&has_bias, root, "router_bias"));
    if (!has_bias) return OK;
    return fail(STATUS_BAD_INPUT,
                "\"router_bias\" is true, and routers with a bias are not supported.");
}

static status read_encoder(struct architecture *out, const json_t *root) {
    const char *name = json_string_value(json_array_get(given(root, "architectures"), 0));
    out->is_encoder = name && string_ends_with(name, ENCODER_CLASS);
    const json_t *modules = given(root, MODULES_KEY);
    for (size_t i = 0; i < json_array_size(modules) && out->is_encoder; i++) {
        const json_t *module = json_array_get(modules, i);
        TRY(embedder_add_module(&out->embedder, out->d_model, model_json_text(module, "type"),
                                json_object_get(module, "config")));
    }
    return OK;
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
    TRY(refuse_unfollowed_keys(root));
    TRY(read_encoder(out, root));
    return read_head(out, root);
}

status config_parse(struct architecture *out, const char *text, size_t size, const char *label) {
    json_auto_t *root = NULL;
    TRY(model_json_parse(&root, text, size, label));
    return status_within(read_architecture(out, root), "%s", label);
}

bool config_has_key(const char *key) {
    bool has = false;
    for (size_t i = 0; i < COUNT_OF(whole_keys); i++) has |= strcmp(key, whole_keys[i].name) == 0;
    for (size_t i = 0; i < COUNT_OF(real_keys); i++) has |= strcmp(key, real_keys[i].name) == 0;
    for (size_t i = 0; i < COUNT_OF(aliases); i++) has |= strcmp(key, aliases[i].alias) == 0;
    for (size_t i = 0; i < COUNT_OF(other_keys); i++) has |= strcmp(key, other_keys[i]) == 0;
    return has;
}

void config_write(struct buffer *text, const struct architecture *a) {
    json_t *root = json_pack("{ss s[s+] sb}", "model_type", a->family->model_type, "architectures",
                             a->family->class_prefix,
                             a->is_encoder ? ENCODER_CLASS : "ForConditionalGeneration",
                             "is_encoder_decoder", !a->is_encoder);
    const char *base = (const char *)a;
    for (const struct whole_key *key = whole_keys; key < whole_keys + COUNT_OF(whole_keys); key++)
        if (a->experts || !key->is_of_moe)
            json_object_set_new(root, key->name,
                                json_integer(*(const int32_t *)(base + key->offset)));
    for (const struct real_key *key = real_keys; key < real_keys + COUNT_OF(real_keys); key++)
        if (a->experts || !key->is_of_moe)
            json_object_set_new(root, key->name, json_real(*(const double *)(base + key->offset)));
    json_object_update_new(
        root, json_pack("{ss ss sb sb sb}", "feed_forward_proj", feed_forward_name(a).text,
                        "dense_act_fn", activation_name(a->activation), "is_gated_act", a->gated,
                        "tie_word_embeddings", a->tied, "scale_decoder_outputs", a->scales_output));
    if (a->has_decoder_embedding) json_object_set_new(root, SHARING_KEY, json_false());
    if (a->embedder.pooling_count)
        json_object_set_new(root, MODULES_KEY, embedder_describe(&a->embedder, a->d_model));
    model_json_write(text, root);
}
