/* architecture.h: a model's family and sizes, as config.json gives them. */
#pragma once
#include "arch/embedder.h"

/* T5's modules. architecture_tables gives any family's. */
#define EMBEDDING_MODULE "shared"
#define HEAD_MODULE "lm_head"
#define EMBEDDING_NAME EMBEDDING_MODULE ".weight"
#define HEAD_NAME HEAD_MODULE ".weight"
/* Each stack's name for the embedding. The encoder's is always EMBEDDING_NAME in t5mpi. */
#define ENCODER_EMBEDDING_NAME "encoder.embed_tokens.weight"
#define DECODER_EMBEDDING_NAME "decoder.embed_tokens.weight"

enum { MOST_LAYERS = 1024, MOST_END_IDS = 8 };

struct stack_widths {
    int32_t d_model, d_ff, d_kv, heads;
    int32_t key_heads; /* Of K and V. Each serves heads / key_heads heads of Q. */
};

/* A stack's attention, in the families with rotary positions. A block's self-attention is full, or
 * it slides a window. */
struct stack_attention {
    double query_scalar; /* Scores are divided by its root. 0 for d_kv. */
    double cap;          /* Of the scores; 0 for none. */
    struct rotary_positions full, sliding;
    int32_t window;
    int32_t full_period;             /* The last of each so many blocks is full... */
    bool breaks_period[MOST_LAYERS]; /* ...but these blocks are of the other kind. */
};

/* The tokens that end an output. */
struct end_ids {
    int32_t ids[MOST_END_IDS], count;
};

struct architecture {
    const struct family *family;
    int32_t vocab_size, encoder_layers, decoder_layers;
    /* The encoder's widths, with key_heads 0 for `heads`. They are the decoder's too where
     * `decoder` has zeros. architecture_widths gives either stack's. */
    int32_t d_model, d_ff, d_kv, heads, key_heads;
    struct stack_widths decoder;
    int32_t buckets, max_distance; /* Of the relative position bias. */
    enum activation activation;
    bool gated;
    bool tied;          /* The output head is the decoder's embedding. */
    bool scales_output; /* Logits are multiplied by d_model^-0.5. */
    /* The decoder's embedding is not the encoder's. In T5, the head is then not tied. */
    bool has_decoder_embedding;
    int32_t start_id, end_id, pad_id;
    struct end_ids more_end_ids; /* That end an output too, such as a chat's end of turn. */
    double dropout, norm_epsilon, initializer_factor;
    double norm_offset;         /* A norm multiplies by this plus its weight. */
    double logit_cap;           /* The head gives cap tanh(logit / cap); 0 for the logit itself. */
    bool has_attention_dropout; /* Otherwise `dropout` is attention's rate too. */
    double attention_dropout;
    struct stack_attention attention[STACK_COUNT];
    int32_t image_end_id; /* The token that PART_IMAGE_END embeds. */

    /* Of LongT5's encoder; zeros in other families. */
    int32_t local_radius, global_block_size;
    bool has_global_tokens;

    /* Of a mixture of experts (MoE); zeros in a family without one. */
    int32_t experts, expert_capacity;
    int32_t sparse_layers[STACK_COUNT]; /* As in config.json. */
    double router_jitter, router_aux_loss, router_z_loss;

    /* It has no decoder and no head, whatever sizes they are given above. */
    bool is_encoder;
    struct embedder embedder; /* Only in an encoder. */
};

/* The family's layers, or those of its encoder and then the embedder's. */
struct layer_list architecture_list_layers(const struct architecture *a);

/* Of an encoder's results: the embedder's, or else the tokens'. */
static inline int32_t architecture_vector_width(const struct architecture *a) {
    return embedder_width(&a->embedder, a->d_model, a->embedder.module_count);
}

static inline int32_t architecture_layers(const struct architecture *a, enum stack stack) {
    return stack == STACK_ENCODER ? a->encoder_layers : a->decoder_layers;
}

/* 0 where there are no global tokens. */
static inline int32_t architecture_global_block_size(const struct architecture *a) {
    return a->has_global_tokens ? a->global_block_size : 0;
}

/* With no zeros. */
struct stack_widths architecture_widths(const struct architecture *a, enum stack stack);
/* The heads of the stack that has fewer, which is the most TP ranks that can share the model. */
int32_t architecture_fewest_heads(const struct architecture *a);

static inline bool end_ids_have(const struct end_ids *ends, int32_t id) {
    for (int32_t i = 0; i < ends->count; i++)
        if (ends->ids[i] == id) return true;
    return false;
}

/* Hugging Face's names for the weights that have a row for each token. */
struct table_names {
    const char *embedding;         /* The encoder's, and the decoder's unless that has its own. */
    const char *encoder, *decoder; /* Each stack's name for the one that it uses. */
    const char *head;
};
const struct table_names *architecture_tables(const struct architecture *a);
/* The embedding that the decoder uses, and a tied head. */
const char *architecture_decoder_table(const struct architecture *a);
/* Whether transformers knows the one embedding by a name that is neither stack's, as in T5. */
bool architecture_has_shared_module(const struct architecture *a);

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

struct json_t;

/* Names that start with `from` start with `to` instead. With NULLs, none does. */
struct renaming {
    const char *from, *to;
};
/* Returns a new string. */
char *renaming_apply(struct renaming renaming, const char *name);

/* One of Hugging Face's model types. Each is a file in families/. */
struct family {
    const char *model_type, *class_prefix;
    struct layer_list (*list_layers)(const struct architecture *architecture);
    struct architecture defaults; /* transformers', for what config.json leaves out. */
    enum logit_scaling logit_scaling;
    bool copies_embedding;        /* Untied, each stack has a copy of it in transformers. */
    const struct preset *presets; /* Up to one with no name. */

    /* The rest may be left out, for T5's ways. */

    /* Adds what `struct preset` has no member for. */
    void (*complete_preset)(struct architecture *out, const struct preset *preset);
    /* In place of T5's keys of config.json. `out` starts as the defaults. */
    status (*read_config)(struct architecture *out, const struct json_t *root);
    void (*write_config)(struct json_t *root, const struct architecture *architecture);
    const struct table_names *tables;
    /* Where transformers' modules have other names than its files. Either may be stored. */
    struct renaming in_memory;
    /* Starts of the names of tensors that t5mpi has no use for, and exports as they came. */
    const char *const *passed_through; /* Up to a NULL. */
};

/* Up to a NULL. */
extern const struct family *const families[];

/* Fills in the preset called `name`, such as "t5-v1_1-base". Returns what model.tokenizer would
 * call its tokenizer, or NULL if there is no such preset. */
const char *architecture_preset(struct architecture *out, const char *name);
/* Appends the presets' names, separated by commas. */
void architecture_list_presets(struct buffer *names);
