/* t5gemma.h: what T5Gemma 2 shares with T5Gemma. */
#pragma once
#include "arch/config_values.h"

#define GEMMA_DEFAULTS                                                                            \
    .d_model = 2304, .d_ff = 9216, .d_kv = 256, .heads = 8, .key_heads = 4, .encoder_layers = 26, \
    .activation = ACTIVATION_GELU_TANH, .gated = true, .tied = true, .start_id = 2, .end_id = 1,  \
    .norm_epsilon = 1e-6, .norm_offset = 1, .initializer_factor = 1, .has_attention_dropout = true

#define GEMMA_ATTENTION_NAMES(module)                                                         \
    [PART_NORM] = "pre_" module "_layernorm", [PART_POST_NORM] = "post_" module "_layernorm", \
    [PART_Q] = module ".q_proj", [PART_K] = module ".k_proj", [PART_V] = module ".v_proj",    \
    [PART_O] = module ".o_proj"

extern const struct table_names gemma_tables;

/* T5Gemma's layers, with or without the cross-attentions. */
struct layer_list gemma_list_layers(const struct architecture *a, bool has_cross_attention);

/* ---- config.json, which has an object for each stack ---- */

/* Reads the keys of such an object on which the two families differ. `stack` has it as an encoder.
 */
typedef status gemma_own_reader(struct architecture *stack, const json_t *keys);

/* `encoder_place` says where `encoder` stands, for messages. */
status gemma_read_config(struct architecture *out, const json_t *root, const json_t *encoder,
                         const char *encoder_place, gemma_own_reader *read_own);
/* These leave `out` alone for what is not given. */
status gemma_read_positive(double *out, const json_t *keys, const char *key);
status gemma_read_rotary(struct rotary_positions *out, const json_t *keys, const char *key);

/* Adds the keys that lie outside the stacks' objects. */
void gemma_write_root(json_t *root, const struct architecture *a);
/* These return a new object. */
json_t *gemma_describe_stack(const struct architecture *a, enum stack stack);
json_t *gemma_describe_rotary(struct rotary_positions rotary);
