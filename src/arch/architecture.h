/* architecture.h: a model's family and sizes, as config.json gives them. */
#pragma once
#include "arch/layer_spec.h"
#include "backend/ops.h"

/* Hugging Face's modules that every family has. */
#define EMBEDDING_MODULE "shared"
#define HEAD_MODULE "lm_head"
#define EMBEDDING_NAME EMBEDDING_MODULE ".weight"
#define HEAD_NAME HEAD_MODULE ".weight"
/* Each stack's name for the embedding. The encoder's is always EMBEDDING_NAME in t5mpi. */
#define ENCODER_EMBEDDING_NAME "encoder.embed_tokens.weight"
#define DECODER_EMBEDDING_NAME "decoder.embed_tokens.weight"

struct architecture {
    const struct family *family;
    int32_t vocab_size, d_model, d_ff, d_kv, heads, encoder_layers, decoder_layers;
    int32_t buckets, max_distance; /* Of the relative position bias. */
    enum activation activation;
    bool gated;
    bool tied;          /* The output head is the embedding. */
    bool scales_output; /* Logits are multiplied by d_model^-0.5. */
    /* The decoder's embedding has trained apart from the encoder's. The head is then not tied. */
    bool has_decoder_embedding;
    int32_t start_id, end_id, pad_id;
    double dropout, norm_epsilon, initializer_factor;

    /* Of a mixture of experts (MoE); zeros in a family without one. */
    int32_t experts, expert_capacity;
    int32_t sparse_layers[STACK_COUNT]; /* As in config.json. */
    double router_jitter, router_aux_loss, router_z_loss;
};

static inline int32_t architecture_layers(const struct architecture *a, enum stack stack) {
    return stack == STACK_ENCODER ? a->encoder_layers : a->decoder_layers;
}

/* What a series of published models has in common, such as T5 1.1's. */
struct series {
    int32_t vocab_size;
    enum activation activation;
    bool gated, tied;
    const char *tokenizer;
};

struct preset {
    const char *name;
    const struct series *series;
    int32_t d_model, d_ff, d_kv, heads, encoder_layers, decoder_layers, experts;
};

/* When transformers multiplies the logits by d_model^-0.5. */
enum logit_scaling { SCALING_AS_CONFIGURED, SCALING_ONLY_IF_TIED, SCALING_NEVER };

/* One of Hugging Face's model types. Each is a file in families/. */
struct family {
    const char *model_type, *class_prefix;
    struct layer_list (*list_layers)(const struct architecture *architecture);
    struct architecture defaults; /* transformers', for what config.json leaves out. */
    enum logit_scaling logit_scaling;
    bool copies_embedding;        /* Untied, each stack has a copy of it in transformers 5. */
    const struct preset *presets; /* Up to one with no name. */
};

/* Up to a NULL. */
extern const struct family *const families[];

/* Fills in the preset called `name`, such as "t5-v1_1-base". Returns what model.tokenizer would
 * call its tokenizer, or NULL if there is no such preset. */
const char *architecture_preset(struct architecture *out, const char *name);
/* Appends the presets' names, separated by commas. */
void architecture_list_presets(struct buffer *names);
