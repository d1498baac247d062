/* table.h: how layers declare their parameters. Shards, optimizer state, checkpoints and the memory
 * plan all follow from the declarations. */
#pragma once
#include "param/params.h"

/* The logical axes of a parameter. TP cuts those from DIM_VOCAB on. */
enum dim {
    DIM_ONE,
    DIM_MODEL,
    DIM_BUCKETS,
    DIM_SOURCE, /* The encoder's DIM_MODEL. The other sizes are those of the layer's own stack. */
    DIM_HEAD_SIZE,
    DIM_EXPERTS,
    DIM_DENSE_IN,
    DIM_DENSE_OUT,
    DIM_VOCAB,
    DIM_HEADS,
    DIM_HEAD_FEATURES,
    DIM_KEY_FEATURES,
    DIM_FFN
};

struct param_spec {
    enum part part;
    enum dim rows, cols;
    enum usage usage;
    /* Before config.json's initializer_factor. Left out of a linear weight, it is normal with
     * variance 1 / cols. */
    struct init init;
    bool is_fused;
};

struct param_table {
    struct params *params;
    const struct tuning *tuning;
    size_t capacity;
    const struct layer_spec *layer; /* Whose parameters are being declared... */
    int expert;                     /* ...and for which of its experts. */
};

/* Of the stack whose layer is being declared. */
static inline const struct stack_shard *table_stack(const struct param_table *table) {
    return &table->params->stacks[table->layer->stack];
}

/* Starts the table of one rank, which takes no device memory. `tuning` may be NULL. */
struct param_table table_begin(const struct architecture *architecture, const struct tuning *tuning,
                               struct grid_position position);
void table_add(struct param_table *table, struct param_spec spec);
/* Adds LoRA's adapters, and groups the parameters into weights and units. */
struct params *table_finish(struct param_table *table);
