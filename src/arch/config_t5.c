/* config_t5.c: the keys of config.json that T5 and the families built on it have. */
#include "arch/config.h"

#include "arch/config_values.h"
#include "base/memory.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>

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
    {"d_kv", AT(d_kv), 1, MOST_HEAD_SIZE, false},
    {"num_heads", AT(heads), 1, MOST_HEADS, false},
    {"num_layers", AT(encoder_layers), 1, MOST_LAYERS, false},
    {"num_decoder_layers", AT(decoder_layers), 1, MOST_LAYERS, false},
    {"relative_attention_num_buckets", AT(buckets), 4, 4096, false},
    {"relative_attention_max_distance", AT(max_distance), 2, 1 << 20, false},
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

static const char *const other_keys[] = {
    "decoder_start_token_id", "eos_token_id", "pad_token_id", "feed_forward_proj",
    "dense_act_fn",           "is_gated_act", SHARING_KEY,    "tie_word_embeddings",
    "scale_decoder_outputs"};

/* As "feed_forward_proj" has it, where "gated-gelu" stands for gelu_new. */
static struct short_text feed_forward_name(const struct architecture *a) {
    const bool is_v1_1 = a->gated && a->activation == ACTIVATION_GELU_TANH;
    struct short_text name;
    snprintf(name.text, sizeof name.text, "%s%s", a->gated ? "gated-" : "",
             is_v1_1 ? "gelu" : config_activation_name(a->activation));
    return name;
}

static status read_whole(struct architecture *out, const json_t *root,
                         const struct whole_key *key) {
    const char *name = key->name;
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(key->name, aliases[i].name) == 0 && config_given(root, aliases[i].alias))
            name = aliases[i].alias;
    if (key->is_of_moe && !out->experts) return OK;
    return config_read_whole((int32_t *)((char *)out + key->offset), root, name, key->least,
                             key->most);
}

static status read_real(struct architecture *out, const json_t *root, const struct real_key *key) {
    if (key->is_of_moe && !out->experts) return OK;
    return config_read_real((double *)((char *)out + key->offset), root, key->name, key->limit);
}

static status read_feed_forward(struct architecture *out, const json_t *root) {
    const struct short_text usual = feed_forward_name(out);
    const char *name = usual.text;
    TRY(config_read_text(&name, root, "feed_forward_proj"));
    out->gated = string_starts_with(name, "gated-");
    if (strcmp(name, "gated-gelu") == 0)
        name = "gelu_new";
    else if (out->gated)
        name += strlen("gated-");
    TRY(config_read_text(&name, root, "dense_act_fn"));
    TRY(config_read_flag(&out->gated, root, "is_gated_act"));
    return config_find_activation(&out->activation, name,
                                  config_given(root, "dense_act_fn") ? "dense_act_fn"
                                                                     : "feed_forward_proj");
}

static status read_head(struct architecture *out, const json_t *root) {
    TRY(config_read_flag(&out->tied, root, "tie_word_embeddings"));
    out->scales_output = out->tied && out->family->logit_scaling != SCALING_NEVER;
    bool shares = true;
    TRY(config_read_flag(&shares, root, SHARING_KEY));
    out->has_decoder_embedding = !shares && !out->tied;
    return config_read_flag(&out->scales_output, root, "scale_decoder_outputs");
}

static status refuse_router_bias(const json_t *root) {
    bool has_bias = false;
    TRY(config_read_flag(&has_bias, root, "router_bias"));
    if (!has_bias) return OK;
    return fail(STATUS_BAD_INPUT,
                "\"router_bias\" is true, and routers with a bias are not supported.");
}

status config_read_t5(struct architecture *out, const json_t *root) {
    for (size_t i = 0; i < COUNT_OF(whole_keys); i++) TRY(read_whole(out, root, &whole_keys[i]));
    for (size_t i = 0; i < COUNT_OF(real_keys); i++) TRY(read_real(out, root, &real_keys[i]));
    if (out->decoder_layers == 0) out->decoder_layers = out->encoder_layers;
    if (out->max_distance <= out->buckets / 2)
        return fail(STATUS_BAD_INPUT, "\"relative_attention_max_distance\" must be more than half "
                                      "of \"relative_attention_num_buckets\".");
    TRY(read_feed_forward(out, root));
    TRY(config_read_id(&out->start_id, root, "decoder_start_token_id", out));
    TRY(config_read_end_ids(out, root));
    TRY(config_read_id(&out->pad_id, root, "pad_token_id", out));
    TRY(refuse_router_bias(root));
    return read_head(out, root);
}

bool config_t5_has_key(const char *key) {
    bool has = false;
    for (size_t i = 0; i < COUNT_OF(whole_keys); i++) has |= strcmp(key, whole_keys[i].name) == 0;
    for (size_t i = 0; i < COUNT_OF(real_keys); i++) has |= strcmp(key, real_keys[i].name) == 0;
    for (size_t i = 0; i < COUNT_OF(aliases); i++) has |= strcmp(key, aliases[i].alias) == 0;
    for (size_t i = 0; i < COUNT_OF(other_keys); i++) has |= strcmp(key, other_keys[i]) == 0;
    return has;
}

void config_write_t5(json_t *root, const struct architecture *a) {
    const char *base = (const char *)a;
    for (const struct whole_key *key = whole_keys; key < whole_keys + COUNT_OF(whole_keys); key++)
        if (a->experts || !key->is_of_moe)
            json_object_set_new(root, key->name,
                                json_integer(*(const int32_t *)(base + key->offset)));
    json_object_update_new(
        root, json_pack("{si so si}", "decoder_start_token_id", a->start_id, "eos_token_id",
                        config_end_ids(a->end_id, &a->more_end_ids), "pad_token_id", a->pad_id));
    for (const struct real_key *key = real_keys; key < real_keys + COUNT_OF(real_keys); key++)
        if (a->experts || !key->is_of_moe)
            json_object_set_new(root, key->name, json_real(*(const double *)(base + key->offset)));
    json_object_update_new(root, json_pack("{ss ss sb sb sb}", "feed_forward_proj",
                                           feed_forward_name(a).text, "dense_act_fn",
                                           config_activation_name(a->activation), "is_gated_act",
                                           a->gated, "tie_word_embeddings", a->tied,
                                           "scale_decoder_outputs", a->scales_output));
    if (a->has_decoder_embedding) json_object_set_new(root, SHARING_KEY, json_false());
}
