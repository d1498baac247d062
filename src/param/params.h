/* params.h: a model's parameters under their Hugging Face names, and this rank's share of each.
 *
 * The model axis cuts a parameter into slices, which the model multiplies by. Replicas may then
 * shard the rows of a slice. What is left is this rank's share, which it loads, updates and saves.
 * A `param` is one tensor of a file, a `weight` is what one product reads, and a `bucket` is what
 * one sublayer reads. */
#pragma once
#include "arch/architecture.h"
#include "arch/tuning.h"
#include "base/arena.h"
#include "grid/grid.h"

/* Products are several times slower on a GPU when a width is not a multiple of this. So the
 * vocabulary and the feed-forward are split at multiples, and a vocabulary slice ends in zeros. */
enum { PARAMS_WIDTH_MULTIPLE = 8 };

enum sharding {
    SHARDING_NONE,
    SHARDING_OPTIMIZER,  /* Of masters and optimizer state. */
    SHARDING_PARAMETERS, /* Of values and gradients too. */
};

/* Where a rank sits on the grid. */
struct placement {
    int tp_size, tp_rank, dp_size, dp_rank;
    enum sharding sharding;
};

/* What the model multiplies by. Parameters of one role lie side by side, for one product. */
enum role {
    ROLE_EMBEDDING,
    ROLE_HEAD,
    ROLE_FINAL_NORM,
    ROLE_SELF_NORM, /* From here on, one per layer. */
    ROLE_BIAS,      /* But this is only in the first, outside umT5. */
    ROLE_SELF_QKV,
    ROLE_SELF_OUT,
    ROLE_CROSS_NORM,
    ROLE_CROSS_Q,
    ROLE_CROSS_KV,
    ROLE_CROSS_OUT,
    ROLE_FFN_NORM,
    ROLE_ROUTER,
    ROLE_FFN_IN, /* These two, one per expert in a sparse layer. */
    ROLE_FFN_OUT,
    ROLE_ADAPTER,
};

enum optimizer_slot { SLOT_M, SLOT_V, SLOT_ROW, SLOT_COLUMN, SLOT_COUNT };
enum distribution { INIT_CONSTANT, INIT_NORMAL, INIT_TRUNCATED_NORMAL, INIT_UNIFORM };

struct param {
    char name[96];      /* Such as "encoder.block.0.layer.0.SelfAttention.q.weight". */
    int64_t rows, cols; /* Of the whole tensor. */
    bool is_vector;     /* It has one row here, and one dimension in files. */
    bool is_linear;     /* A linear layer's weight, which may get an adapter. */
    bool is_adapter;    /* "MODULE.lora_A.weight" or "MODULE.lora_B.weight". */
    bool trains, decays;
    bool is_saved;                  /* Not in inference, nor the base of a LoRA run. */
    enum distribution distribution; /* Of fresh values... */
    double init_scale;              /* ...and their constant, deviation or bound. */
    struct weight *down, *up;       /* Its adapter's A and B, or NULL. */

    bool is_split;    /* Over the model axis. Otherwise the slice is the whole. */
    bool splits_rows; /* A split one is cut by rows, and not by columns. */
    bool is_sharded;  /* Over the data axis too. Otherwise the share is the slice. */
    struct block slice, share;

    /* Dense views of the share, which may be empty, in the back end's memory. */
    tensor master; /* wide; but in the type that ops read, unless it is saved */
    tensor copy;   /* What ops read, where that is not the master and stays on this rank. */
    tensor grad;   /* wide, if it trains: complete once the replicas have summed theirs */
    /* The optimizer's, and wide. M and V are shares. ROW [1, rows] and COLUMN [1, cols] are whole,
     * and equal on every rank. */
    bool has_state[SLOT_COUNT];
    tensor state[SLOT_COUNT];
};

/* The slices of consecutive parameters, one above the other. */
struct weight {
    enum role role;
    int expert;
    struct param *params;
    int param_count;
    bool trains;
    bool is_continued; /* The next weight is the rest of its role, and differs in `trains`. */
    struct bucket *bucket;

    tensor value, grad; /* With any padding of the vocabulary. */
    bool grad_is_stale; /* It holds an earlier gradient, which the next writer replaces. */

    /* Sharded, each replica has the same number of rows of it, the last ones with padding. */
    bool is_sharded;
    tensor held, held_grad; /* This rank's rows: its parameters' masters and gradients. */
    bool held_grad_is_stale;
};

static inline struct param *weight_end(const struct weight *weight) {
    return weight->params + weight->param_count;
}

/* The weights of one sublayer, or one weight outside the layers. Those of them that are large
 * cross the data axis together; see traffic.h. */
struct bucket {
    enum stack stack;
    int layer;
    struct weight *weights;
    int weight_count;
    bool trains;  /* Any of its weights, or an adapter of one. */
    int room;     /* Which of two it is gathered into, under SHARDING_PARAMETERS. */
    tensor grads; /* Those that travel, as one row, under SHARDING_NONE. */
    bool is_summed;
};

static inline struct weight *bucket_end(const struct bucket *bucket) {
    return bucket->weights + bucket->weight_count;
}

/* The buckets on their way under SHARDING_PARAMETERS, or NULL. */
struct in_transit {
    struct bucket *gathering, *written, *summing;
};

struct params {
    struct architecture architecture;
    struct placement placement;
    double adapter_scale, adapter_dropout;
    int32_t adapter_rank;
    struct range heads, ffn, vocab; /* This rank's part of each split axis. */
    struct param *items; /* In an order that depends only on the architecture; adapters last. */
    int count;
    struct weight *weights;
    int weight_count;
    struct bucket *buckets;
    int bucket_count;

    struct backend *backend; /* NULL until they are laid out. */
    /* The gradients that do not travel in buckets, as one row. It starts with the partial ones:
     * those of whole matrices, to which each model rank adds its own slices' part. */
    tensor small_grads, partial_grads;
    struct in_transit in_transit;
};

/* ---- table.c ---- */

/* Describes one rank's parameters. Takes no device memory. `tuning` may be NULL. */
struct params *params_create(const struct architecture *architecture, const struct tuning *tuning,
                             struct placement placement);
/* The same for a rank that has all of them. */
struct params *params_whole(const struct architecture *architecture, const struct tuning *tuning);
/* Accepts NULL. */
void params_destroy(struct params *params);
/* The vocabulary entries that a rank of the model axis holds. */
struct range params_vocab_shard(const struct architecture *architecture, int tp_size, int tp_rank);
/* The number of values in the whole model, without adapters; and of those that learn, with them. */
int64_t params_total(const struct params *params);
int64_t params_trainable(const struct params *params);
/* The first weight of a role, or NULL. `stack` and `layer` are ignored for a role that has none. A
 * tied head is the embedding. */
struct weight *params_weight(const struct params *params, enum role role, enum stack stack,
                             int layer);

/* ---- memory.c. The arena will start as zeros. ---- */

/* For inference: values will be held only in the type that ops read, and cannot be saved. */
void params_forgo_masters(struct params *params);
void params_lay_out_values(struct params *params, struct backend *backend, struct arena *arena);
void params_lay_out_grads(struct params *params, struct arena *arena);
/* Whether a weight is one of those that cross the data axis with its bucket. */
bool params_travels(const struct params *params, const struct weight *weight);
/* A sharded weight's value or gradient, with its padding: an equal run of rows for each replica. */
tensor params_padded(const struct params *params, const struct weight *weight, tensor slices);
/* This replica's rows of that. */
tensor params_own_rows(const struct params *params, const struct weight *weight, tensor slices);
