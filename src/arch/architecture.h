/* architecture.h: the shape of a model. */
#pragma once
#include "backend/ops.h"
#include "base/strings.h"

/* Hugging Face's model types. ByT5, CodeT5 and UL2 are FAMILY_T5 with other sizes and flags. */
enum family {
    FAMILY_T5,
    FAMILY_MT5,
    FAMILY_UMT5,   /* A position bias in every layer. */
    FAMILY_SWITCH, /* Experts in some layers. */
};

enum stack { STACK_ENCODER, STACK_DECODER, STACK_COUNT };

struct architecture {
    enum family family;
    int32_t vocab_size, d_model, d_ff, d_kv, heads, encoder_layers, decoder_layers;
    int32_t buckets, max_distance; /* Of the relative position bias. */
    enum activation activation;
    bool gated;
    bool tied;          /* The output head is the embedding. */
    bool scales_output; /* Logits are multiplied by d_model^-0.5. */
    int32_t start_id, end_id, pad_id;
    double dropout, norm_epsilon, initializer_factor;

    /* Switch; zeros in the other families. */
    int32_t experts, expert_capacity;
    int32_t sparse_layers[STACK_COUNT]; /* As in config.json; see architecture_is_sparse. */
    double router_jitter, router_aux_loss, router_z_loss;
};

static inline int32_t architecture_layers(const struct architecture *a, enum stack stack) {
    return stack == STACK_ENCODER ? a->encoder_layers : a->decoder_layers;
}
/* Whether a layer's feed-forward is a router and experts. */
bool architecture_is_sparse(const struct architecture *architecture, enum stack stack, int layer);

/* Fills in the preset called `name`, such as "t5-v1_1-base". Returns what model.tokenizer would
 * call its tokenizer, or NULL if there is no such preset. */
const char *architecture_preset(struct architecture *out, const char *name);
/* Appends the presets' names, separated by commas. */
void architecture_list_presets(struct buffer *names);
