/* layer.h: what a kind of layer provides, and what it is given. */
#pragma once
#include "data/batch/batch.h"
#include "param/data_parallel.h"
#include "param/table.h"

/* The columns of a step's totals, after the sums of the tokens' losses. */
enum { TOTAL_ROUTERS = LOSS_COUNT, TOTAL_COUNT };

struct training_rule {
    uint64_t dropout_key; /* Differs by seed and step. */
    double label_smoothing, z_loss;
    double loss_scale;         /* Multiplies every gradient, to keep it within fp16's range. */
    const struct batch *batch; /* Losses are means over all of it. */
    bool is_last;              /* Of the step's micro-batches. */
    /* fp64 [1, TOTAL_COUNT], added to. Each TP rank has an equal part of the routers' loss. */
    tensor totals;
    const struct fp8_scales *fp8; /* Or NULL. */
};

/* Memory that a pass takes as it goes, and gives back by lowering `arena.used`. A dry run has no
 * memory behind it, and finds the size that the real runs need. */
struct workspace {
    struct arena arena;
    size_t size;
};

static inline tensor take(struct workspace *workspace, enum dtype type, int64_t rows,
                          int64_t cols) {
    const tensor taken = arena_tensor(&workspace->arena, type, rows, cols);
    REQUIRE(workspace->arena.used <= workspace->size || !workspace->arena.memory);
    if (workspace->arena.used > workspace->size) workspace->size = workspace->arena.used;
    return taken;
}

static inline tensor take_like(struct workspace *workspace, tensor x) {
    return take(workspace, x.type, x.rows, x.cols);
}

/* Where the queries of one decoding step find their keys. See `struct cached_attention`. */
struct decode_step {
    struct cache_lookup own, source;
    struct query_groups groups;
    /* The sources' cache holds the encoder's output, not keys and values: absorbed_attention.h. */
    bool absorbs;
};

/* The rows of the KV cache that the first tokens of an encoder pass go to. */
struct cache_fill {
    const int32_t *rows;
    int64_t count;
    bool absorbs; /* As in the steps that follow. */
};

/* The relative position bias that a stack's self-attention layers share. */
struct position_bias {
    const int32_t *buckets;     /* By distance. */
    const struct weight *table; /* That `values` was expanded from. */
    tensor values, grad;        /* [heads, distances] */
};

/* The fp8 copies that ops have made for a weight's next matmul; see fp8.h. */
struct fp8_copies {
    struct fp8_offer {
        const struct weight *weight;
        tensor values;
    } offers[2]; /* Of its input, and of its output's gradient. */
    tensor d_out;
};

/* One micro-batch's way through one stack, forward and perhaps back. */
struct pass {
    struct params *params;
    struct grid *grid;
    struct backend *backend;
    const struct training_rule *training; /* NULL outside training. */
    const struct decode_step *decoding;   /* NULL outside decoding. */
    const struct side *side;              /* The stack's tokens: sources or targets. */
    int32_t rows;                         /* Of the side, without its padding row. */
    int64_t width;                        /* The stack's d_model. */
    enum dtype output_type;               /* Of a sublayer. */
    bool is_sequence_parallel;            /* See tensor_parallel.h. */
    struct position_bias bias;
    struct fp8_copies fp8;
    int64_t dropped_tokens; /* That found their expert full. */

    /* What cross-attention reads. The gradient is NULL if the encoder has no backward pass. */
    const struct side *source;
    tensor encoder_output;
    struct accumulator {
        tensor sum;
        bool is_written;
    } * d_encoder_output;

    /* `scratch` and `pinned` last until the layer returns. The other two last until its backward,
     * but under activation checkpointing only `saved` does, and `recompute` makes the rest again.
     * Call grid_synchronize before the host writes `pinned`, which an upload may be reading. */
    struct workspace *scratch, *pinned, *activations, *saved;
};

struct layer {
    const struct layer_spec *spec;
    const struct layer_methods *methods;
    struct unit *unit;
    const struct stack_shard *shard;
    void *state;               /* The kind's own: its weights, and what its backward reads. */
    struct residual_norm norm; /* Before a sublayer. */
    struct rms_norm post_norm; /* Of its output. */
    bool needs_input_grad;
    tensor kv_cache, source_cache; /* Of the decoder's own tokens, and of the encoder's. */
    /* For a feed-forward in fp16; see `struct hidden_layer`. */
    int32_t scale_exponent;
    tensor overflowed;
};

/* The embedding, the final norm and the head have only `declare`; the stack calls them by name. */
struct layer_methods {
    void (*declare)(struct param_table *table); /* Its parameters, but for its norms. */
    /* Returns the layer's state, as one block to free. */
    void *(*create)(const struct params *params, const struct layer *layer);

    /* x is the normed residual, [tokens, d_model], the same on all TP ranks. It lasts only until
     * the layer returns. `out` is this TP rank's part of a sum, which the stack reduces. */
    void (*forward)(struct pass *pass, struct layer *layer, tensor out, tensor x);
    /* The part of `forward` whose results `backward` reads. It needs no other rank. */
    void (*recompute)(struct pass *pass, struct layer *layer, tensor x);
    /* Adds to the weights' gradients. If the layer needs_input_grad, it writes d_x, which may be
     * d_out, and calls tp_start_reduce on it. x is complete after tp_wait_gather, and only if the
     * layer's unit trains. */
    void (*backward)(struct pass *pass, struct layer *layer, tensor d_x, tensor d_out, tensor x);
    /* Like `forward`, for one new token of each query. */
    void (*decode)(struct pass *pass, struct layer *layer, tensor out, tensor x);

    /* These two are NULL without a KV cache. The second is called if layer_reads_source. */
    void (*lay_out_cache)(const struct params *params, struct layer *layer, struct arena *arena,
                          struct lengths rows);
    void (*prefill)(struct pass *encoder, struct layer *layer, tensor encoder_output,
                    struct cache_fill fill);
};

static inline int64_t pass_tokens(const struct pass *pass) { return pass->side->sequences.tokens; }
static inline bool pass_is_dry_run(const struct pass *pass) { return pass->backend->counts; }

/* The step's dropout key is split by these numbers, on which checkpoints rely. The stacks use 0
 * and 1. */
enum { NOISE_OF_ADAPTERS = 2, NOISE_OF_ROUTERS = 3, NOISE_OF_DOCUMENTS = 4 };
static inline uint64_t noise_key(const struct pass *pass, uint64_t use, uint64_t site) {
    return random_bits(random_bits(pass->training->dropout_key, use), site);
}

/* Dropout acts on what joins the residual before a layer's norm, and once inside the layer. */
enum dropout_site { BEFORE_NORM = 0, INSIDE = 1 };
static inline struct mask dropout_mask(const struct pass *pass, const struct layer *layer,
                                       enum dropout_site where) {
    if (!pass->training) return (struct mask){0};
    const uint64_t key =
        noise_key(pass, layer->spec->stack, 2 * (uint64_t)layer->spec->site + where);
    return (struct mask){dropout_at_rate(key, pass->params->architecture.dropout),
                         pass->side->sequences.token_indices, 0};
}

/* In a dry run, a list of indices is NULL. */
static inline const int32_t *indices_from(const int32_t *indices, int64_t first) {
    return indices ? indices + first : NULL;
}
