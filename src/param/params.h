/* params.h: a model's parameters under their Hugging Face names, and this rank's share of each. */
#pragma once
#include "base/arena.h"
#include "grid/grid.h"
#include "param/architecture.h"

/* Products are several times slower on a GPU when a width is not a multiple of this. So the
 * vocabulary and the feed-forward are split at multiples, and a vocabulary share ends in zeros. */
enum { PARAMS_WIDTH_MULTIPLE = 8 };

enum stack { STACK_ENCODER, STACK_DECODER, STACK_COUNT };

/* What the model multiplies by. Parameters of one role lie side by side, for one product. */
enum role {
    ROLE_EMBEDDING,
    ROLE_HEAD,
    ROLE_BIAS,
    ROLE_FINAL_NORM,
    ROLE_SELF_NORM, /* From here on, one per layer. */
    ROLE_SELF_QKV,
    ROLE_SELF_OUT,
    ROLE_CROSS_NORM,
    ROLE_CROSS_Q,
    ROLE_CROSS_KV,
    ROLE_CROSS_OUT,
    ROLE_FFN_NORM,
    ROLE_FFN_IN,
    ROLE_FFN_OUT,
};

enum optimizer_slot { SLOT_M, SLOT_V, SLOT_ROW, SLOT_COLUMN, SLOT_COUNT };

struct param {
    char name[96];      /* Such as "encoder.block.0.layer.0.SelfAttention.q.weight". */
    int64_t rows, cols; /* Of the whole tensor. */
    bool is_vector;     /* It has one row here, and one dimension in files. */
    bool is_split;      /* Over the model axis. Otherwise every rank holds all of it. */
    bool decays;
    double deviation; /* Of fresh values; 0 for a norm's scale, which starts constant. */
    bool truncated;   /* Fresh values lie within two deviations. */
    struct block share;

    /* Dense views of the share, in the back end's memory. Ranks along the data axis hold copies. */
    tensor master, grad; /* wide */
    tensor value;        /* What ops read: a copy in the compute type, or the master itself. */
    /* wide; empty where unused. M and V are shares. ROW [1, rows] and COLUMN [1, cols] are whole,
     * and equal on every rank. */
    tensor state[SLOT_COUNT];
};

struct weight {
    enum role role;
    enum stack stack;
    int layer;
    int first_param, param_count;
    tensor value, grad; /* Over all its parameters, and any rows of padding. */
    bool grad_is_stale; /* It holds the last step's, and the next writer replaces it. */
};

struct params {
    struct architecture architecture;
    struct range heads, ffn, vocab; /* This rank's part of each split axis. */
    struct param *items;            /* In an order that depends only on the architecture. */
    int count;
    struct weight *weights;
    int weight_count;
    struct backend *backend; /* NULL until they are laid out. */
    tensor grads;            /* All gradients, as one row. */
};

/* Describes the parameters of rank `model_rank` of `model_size`. Takes no device memory. */
struct params *params_create(const struct architecture *architecture, int model_size,
                             int model_rank);
/* Accepts NULL. */
void params_destroy(struct params *params);
/* The vocabulary entries that a rank of the model axis holds. */
struct range params_vocab_share(const struct architecture *architecture, int model_size,
                                int model_rank);
/* The number of values in the whole model. */
int64_t params_total(const struct params *params);
/* `stack` and `layer` are ignored for a role that has none. A tied head is the embedding. */
struct weight *params_weight(const struct params *params, enum role role, enum stack stack,
                             int layer);

/* Places the values, and the gradients if `training`, in an arena that will start as zeros. */
void params_lay_out(struct params *params, struct backend *backend, struct arena *arena,
                    bool training);
/* Brings every `value` up to date, after the masters were written from outside. */
void params_refresh(const struct params *params);
/* Marks every gradient as stale, at the start of a step. */
void params_forget_grads(struct params *params);
/* The gradient, ready to be added to: zeroed first if it was stale. */
tensor params_grad(const struct params *params, struct weight *weight);
