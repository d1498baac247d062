/* parts.h: what the files that read a T5X checkpoint share. */
#pragma once
#include "io/tensors/flax_file.h"
#include "weights/t5x/t5x.h"

#define T5X_EMBEDDING "token_embedder/embedding"
#define T5X_HEAD "decoder/logits_dense/kernel"
#define T5X_BIAS "relpos_bias/rel_embedding"
#define T5X_GLOBAL_BIAS "encoder/side_relpos_bias/rel_embedding"

enum { T5X_NAME_BYTES = 128 };

struct t5x {
    struct weight_reader base;
    char *path;
    struct flax_file file;
    bool *is_used;      /* For each array. */
    bool is_scanned;    /* One array holds a parameter of all of a stack's layers, along axis 1. */
    bool biases_layers; /* Each has a position bias of its own. */
    bool may_lack_last_norm;
};

/* Part of an array, as T5X shapes it: a kernel is [inputs, outputs]. */
struct view {
    char name[T5X_NAME_BYTES];
    bool is_present;
    struct stored_tensor stored;
    /* Unless this is 0, the rows come in groups of so many, with a gap of bytes after each. */
    int64_t group_rows, gap;
};

/* find.c: the file that `path` means, as a new string: flax's msgpack, or the index of Orbax's. */
char *t5x_find(const char *path);
bool t5x_is_orbax(const char *file);

/* view.c. Each view marks its array as used. */
struct view t5x_array(struct t5x *t5x, const char *name);
/* `leaf` is the array's name within a layer, such as "mlp/wo/kernel". */
struct view t5x_in_layer(struct t5x *t5x, enum stack stack, int layer, const char *leaf);
struct view t5x_bias(struct t5x *t5x, enum stack stack, int layer);
/* By the parameter's Hugging Face name. */
struct view t5x_param(struct t5x *t5x, const struct param *param);
/* Refuses a view that is not present. */
status t5x_require(const struct t5x *t5x, const struct view *view);

/* shapes.c: works the architecture out, and sets the flags of `t5x`. */
status t5x_describe(struct architecture *architecture, struct t5x *t5x);
