/* params.h: a model's parameters under their Hugging Face names, and this rank's shard of each.
 *
 * Tensor parallelism (TP) cuts a parameter into TP shards, which the layers multiply by. ZeRO then
 * cuts the rows of a TP shard among the data-parallel (DP) ranks. What is left is the local shard,
 * which this rank loads, updates and saves. A `param` is one tensor of a file, a `weight` is what
 * one matmul reads, and a `unit` is what one layer reads, as in FSDP. */
#pragma once
#include "arch/architecture.h"
#include "arch/tuning.h"
#include "base/arena.h"
#include "grid/grid.h"

/* Matmuls are several times slower on a GPU when a width is not a multiple of this. So the
 * vocabulary and the feed-forward are cut at multiples, and a vocabulary shard ends in zeros. */
enum { PARAMS_WIDTH_MULTIPLE = 8 };

enum sharding {
    SHARDING_NONE,
    SHARDING_OPTIMIZER,  /* ZeRO-1: master weights and optimizer state. */
    SHARDING_PARAMETERS, /* ZeRO-3, or FSDP: values and gradients too. */
};

/* Where a rank sits on the grid. */
struct grid_position {
    int tp_size, tp_rank, dp_size, dp_rank;
    enum sharding sharding;
    bool is_sequence_parallel; /* In training, TP ranks norm different tokens. */
};

/* How a parameter lies along one axis of the grid, as in DTensor. */
enum placement {
    REPLICATED,
    PARTIAL, /* Replicated, but each rank finds only a part of the gradient. */
    SHARDED_BY_ROWS,
    SHARDED_BY_COLUMNS,
};

enum optimizer_slot { SLOT_M, SLOT_V, SLOT_ROW, SLOT_COLUMN, SLOT_COUNT };

struct init {
    enum { INIT_CONSTANT, INIT_NORMAL, INIT_TRUNCATED_NORMAL, INIT_UNIFORM } distribution;
    double scale; /* The constant, the standard deviation or the bound. */
};

/* How a layer uses a parameter. */
enum usage {
    USED_AS_LINEAR,  /* y = x W'. It may get an adapter. */
    USED_AS_LOOKUP,  /* An embedding's rows. */
    USED_AS_ADAPTER, /* LoRA's A or B, or the addend of the added tokens' rows. */
    USED_ON_VECTORS, /* An embedder's matrix: whole on every rank, and never adapted. */
    USED_AS_SCALARS, /* A norm's scale or a bias: in the accumulation type, and with no decay. */
};

struct param {
    char name[sizeof(struct param_name)]; /* "encoder.block.0.layer.0.SelfAttention.q.weight" */
    const struct layer_spec *layer;
    enum part part;
    int expert;         /* Or NO_EXPERT. */
    int64_t rows, cols; /* Of the whole tensor. */
    bool is_vector;     /* It has one row here, and one dimension in files. */
    bool is_fused;      /* It lies under the one before it, for one matmul, as K does under Q. */
    enum usage usage;
    struct init init;
    bool trains;
    bool is_saved;      /* With an fp32 master: not in inference, nor the base of a LoRA run. */
    bool is_in_adapter; /* A LoRA adapter holds it, as its own or in place of the base's. */
    int64_t first_packed_row; /* Of the local shard, when `master` is all of a packed weight. */
    struct weight *lora_a, *lora_b, *added_rows; /* Or NULL. */

    enum placement placement[GRID_MESH_AXES];
    struct block tp_shard, shard;

    /* Dense views of the local shard, which may be empty, in the back end's memory. */
    tensor master; /* In the accumulation type if it is saved, else in the type that ops read. */
    tensor copy;   /* What ops read, where that is not the master and stays on this rank. */
    tensor grad;   /* If it trains; complete once the gradients are reduced. */
    /* The optimizer's. M and V are local shards. ROW [1, rows] and COLUMN [1, cols] are whole. */
    bool has_state[SLOT_COUNT];
    tensor state[SLOT_COUNT];
};

static inline bool param_is_sharded(const struct param *param, enum grid_axis axis) {
    return param->placement[axis] == SHARDED_BY_ROWS ||
           param->placement[axis] == SHARDED_BY_COLUMNS;
}

/* The TP shards of fused parameters, one above the other. */
struct weight {
    struct param *params;
    int param_count;
    bool trains;
    bool is_continued;  /* The next weight is fused to it, but differs in `trains`. */
    bool is_dp_sharded; /* Each DP rank owns as many rows of it, the last ones with padding. */

    tensor value, grad;       /* With any padding of the vocabulary. */
    bool grad_is_stale;       /* It holds an earlier gradient, which the next writer replaces. */
    tensor local, local_grad; /* This rank's rows: its parameters' masters and gradients. */
    bool local_grad_is_stale;
};

static inline struct param *weight_end(const struct weight *weight) {
    return weight->params + weight->param_count;
}

/* A layer's weights, without its adapters. The large ones cross the DP axis together. */
struct unit {
    struct weight *weights;
    int weight_count;
    bool trains;  /* Any of its weights, or an adapter of one. */
    int buffer;   /* Which of two it is all-gathered into, under SHARDING_PARAMETERS. */
    tensor grads; /* The large ones as one row; unused under SHARDING_PARAMETERS. */
    enum { GRADS_OPEN, GRADS_WRITTEN, GRADS_SENT } stage; /* Of this step's gradients. */
    int64_t gather_mark; /* Of the all-gather that brings its values, under SHARDING_OPTIMIZER. */
};

static inline struct weight *unit_end(const struct unit *unit) {
    return unit->weights + unit->weight_count;
}

/* A stack's widths, and this rank's part of those that TP cuts. */
struct stack_shard {
    struct stack_widths whole;
    struct range heads, ffn;
    struct range key_heads; /* That its heads read. */
    /* With more TP ranks than key heads, a rank reads one of them, and has K and V whole. */
    bool has_whole_keys;
};

struct params {
    struct architecture architecture;
    struct layer_list layers;
    struct unit *units; /* One for each layer. That of a tied layer is empty. */
    struct grid_position position;
    double adapter_scale, adapter_dropout;
    int32_t adapter_rank;
    struct range added_tokens; /* Those that have `added_rows`. */
    struct stack_shard stacks[STACK_COUNT];
    struct range vocab;     /* This rank's entries. */
    int64_t vocab_multiple; /* A vocabulary shard is padded to it. */
    struct param *items;    /* Checkpoints rely on their order; adapters come last. */
    int count;
    struct weight *weights;
    int weight_count;

    bool is_for_inference;   /* The values never change, so the back end may pack them. */
    struct backend *backend; /* NULL until they are laid out. */
    /* The gradients that are not reduced with their units, as one row. It starts with those that
     * are partial over the TP axis. */
    tensor small_grads, partial_grads;
    /* With `narrows_grads`, the large gradients cross the DP axis in the compute type: `wire` has
     * an element for each of `wired_grads`. */
    bool narrows_grads;
    tensor wired_grads, wire;
    int stale_units; /* So many of the last have been updated, but their all-gather has not begun.
                      */
    bool is_in_step;
    struct {
        int64_t open, written; /* Of the units in these stages. */
    } grad_bytes;
    /* The units whose collectives are in flight under SHARDING_PARAMETERS, or NULL. */
    struct in_flight {
        struct unit *gathering, *written, *reducing;
    } in_flight;
};

/* ---- table.c. See table.h and model/parameters.h for how one is made. ---- */

/* Accepts NULL. */
void params_destroy(struct params *params);
/* The vocabulary entries that a TP rank holds. */
struct range params_vocab_shard(const struct architecture *architecture, int tp_size, int tp_rank);
/* The number of values in the whole model, without adapters; and of those that learn, with them. */
int64_t params_total(const struct params *params);
int64_t params_trainable(const struct params *params);
/* A layer's unit; for a tied layer, the embedding's. */
struct unit *params_unit(const struct params *params, const struct layer_spec *layer);
/* The weight that starts with that part, or NULL. */
struct weight *unit_weight(const struct unit *unit, enum part part, int expert);

/* ---- memory.c. The arena will start as zeros. ---- */

/* For inference: values will be held only as ops read them, perhaps packed, and cannot be saved. */
void params_forgo_masters(struct params *params);
void params_lay_out_values(struct params *params, struct backend *backend, struct arena *arena);
void params_lay_out_grads(struct params *params, struct arena *arena);
/* Whether a weight's gradient is reduced with its unit, and not among the small ones. */
bool params_is_large(const struct params *params, const struct weight *weight);
/* A weight's value or gradient, with the padding that gives each DP rank equally many rows. */
tensor params_padded(const struct params *params, const struct weight *weight, tensor tp_shards);
/* This DP rank's rows of that. */
tensor params_own_rows(const struct params *params, const struct weight *weight, tensor tp_shards);
