/* architecture.h: the shape of a model. */
#pragma once
#include "backend/ops.h"
#include "base/strings.h"

struct architecture {
    int32_t vocab_size, d_model, d_ff, d_kv, heads, encoder_layers, decoder_layers;
    int32_t buckets, max_distance; /* Of the relative position bias. */
    enum activation activation;
    bool gated;
    bool tied;          /* The output head is the embedding. */
    bool scales_output; /* Logits are multiplied by d_model^-0.5. */
    int32_t start_id, end_id, pad_id;
    double dropout, norm_epsilon, initializer_factor;
};

/* Fills in the preset called `name`, such as "t5-v1_1-base"; false if there is none. */
bool architecture_preset(struct architecture *out, const char *name);
/* Appends the presets' names, separated by commas. */
void architecture_list_presets(struct buffer *names);
