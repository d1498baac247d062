/* layers.h: the parts of a model, shared by this folder's files.
 *
 * A stack is a list of sublayers around a residual stream. Each turns the normed stream into a
 * branch, out(mix(in(normed))), where `mix` is attention or an activation and this rank holds a
 * slice of its width. The branch is added to the stream by the next norm, in one pass. */
#pragma once
#include "model/model.h"

enum sublayer_kind { SELF_ATTENTION, CROSS_ATTENTION, FEED_FORWARD };

/* A device tensor and its copy in pinned memory. */
struct mirrored {
    tensor device, host;
};

/* Lists of indices that the host writes one after another, and uploads at once. */
struct lists {
    struct mirrored room;
    int64_t used;
};

/* Returns the host's side of a new list, and where it will be on the device. */
static inline int32_t *lists_add(struct lists *lists, const int32_t **on_device, int64_t count) {
    const int64_t first = lists->used;
    lists->used += count;
    *on_device = tensor_cols(lists->room.device, first, count).data;
    return tensor_cols(lists->room.host, first, count).data;
}

/* The next list starts the room afresh. */
static inline void lists_upload(struct lists *lists, struct backend *backend) {
    OP(backend, upload, lists->room.device.data, lists->room.host.data,
       (size_t)lists->used * sizeof(int32_t));
    lists->used = 0;
}

/* Tensors here have room for the most tokens; a pass uses their first rows. */
struct norm {
    struct weight *scale;
    tensor residual, inverse_rms, normed;
};

/* The products before and after the mix. A Switch layer has a path for each expert, and any other
 * sublayer has one. */
struct path {
    struct weight *in, *out;
    struct range slots; /* An expert's, in the pass in hand. */
};

/* What a Switch feed-forward has besides. Its `projected` and `mixed` have a row for each slot. */
struct sparse {
    struct weight *router;
    tensor probabilities, lse, choices, lists;
    tensor inputs, outputs; /* By slot. */
    /* Of the pass in hand; the arrays are parts of `lists`. */
    struct routing routing;
    const int32_t *slot_places, *rows, *counts;
    int64_t slot_count, dropped;
};

struct sublayer {
    enum sublayer_kind kind;
    struct bucket *bucket;
    struct norm norm;
    struct path *paths;
    int path_count;
    struct weight *memory_in;  /* Cross-attention's keys and values, from the encoder's output. */
    struct weight *bias_table; /* Of self-attention; NULL where it shares the first layer's. */
    struct sparse *sparse;     /* Or NULL. */
    int32_t scale_exponent;    /* See `struct hidden_layer`. */
    bool needs_normed_grad;    /* The backward pass goes on through its norm. */
    tensor projected, memory_projected, mixed, lse;
    tensor cache; /* While decoding: keys beside values, for every place in the cache. */
};

struct layer_stack {
    enum stack which;
    struct sublayer *sublayers;
    int count;
    /* The backward pass ends at this sublayer, as all before it is frozen. The final norm counts as
     * sublayer `count`, so a stack with no backward pass has count + 1. */
    int lowest;
    struct norm final_norm; /* Its `normed` is the stack's output. */
    struct mirrored bias_buckets, overflows;
    tensor bias, d_bias;
};

struct model {
    struct params *params;
    struct grid *grid;
    struct backend *backend;
    struct model_plan plan;
    const struct training_rule *rule; /* During model_train, and else NULL. */
    struct weight *embedding, *head;  /* One weight, when they are tied. */
    struct layer_stack stacks[STACK_COUNT];

    /* One sublayer's branch, its gradient and that of a norm's output are live in turn. */
    tensor sublayer_out;
    tensor wide_branch; /* The forward's. It is the same tensor, unless the compute type is fp16. */
    tensor d_residual;  /* Also the forward's stream, where that is not kept. */
    tensor d_memory, d_mixed, d_projected, d_memory_projected;
    tensor d_frozen_scale; /* Written and never read. */
    tensor logits, d_logits, summaries, losses;
    tensor narrowed, dropped;                         /* For adapters. */
    tensor by_slot, d_gates, d_routes, router_losses; /* For Switch layers... */
    tensor host_choices, host_lists;                  /* ...in pinned memory. */
};

/* Where the queries of one decoding step find their keys. See `struct cached_attention`. */
struct cache_lookup {
    const int32_t *starts, *lengths, *block_table;
    int32_t longest;
};

struct cache_step {
    const int32_t *new_places; /* Of this step's own keys. */
    struct cache_lookup self, cross;
};

/* One trip through one stack. */
struct pass {
    struct model *model;
    struct layer_stack *stack;
    const struct side *side;
    int32_t rows;                   /* Of the side, without its filler. */
    const struct side *source;      /* The encoder's side, when this is the decoder's. */
    const struct cache_step *cache; /* In place of `source`, when decoding. */
};

/* The first rows of a tensor: one for each token of the pass. */
static inline tensor in_use(const struct pass *pass, tensor t) {
    return tensor_rows(t, 0, pass->side->sequences.tokens);
}

/* Gives a work buffer the dense shape of the tensor whose gradient it will hold. */
static inline tensor shaped_like(tensor room, tensor value) {
    return tensor_of(room.data, room.type, value.rows, value.cols);
}

/* What the step's dropout key is spent on. */
enum noise_use { NOISE_OF_STACKS, NOISE_OF_ADAPTERS = STACK_COUNT, NOISE_OF_ROUTERS };
static inline uint64_t noise_key(const struct model *model, uint64_t use, uint64_t site) {
    return random_bits(random_bits(model->rule->dropout_key, use), site);
}

/* Dropout acts on each norm's incoming branch and inside each sublayer. Sublayer `index` has both
 * sites; the final norm counts as one more, whose inner site is the stack's output. */
enum dropout_site { SITE_BRANCH, SITE_INNER };
struct mask pass_mask(const struct pass *pass, int index, enum dropout_site site);

/* linear.c: y = factor x W', and the adapters' part. */
struct linear {
    const struct model *model;
    struct weight *weight; /* The first of its role. */
    tensor x;
    const int32_t *token_indices; /* Of x's rows, in training. */
    double factor;
    int32_t x_shrink, y_shrink; /* Each is stored divided by 2 to this power. Gradients are not. */
};
static inline struct linear linear_of(const struct model *model, struct weight *weight, tensor x,
                                      const int32_t *token_indices) {
    return (struct linear){model, weight, x, token_indices, .factor = 1};
}
void linear_forward(struct linear linear, tensor y);
void linear_backward_input(struct linear linear, tensor d_x, tensor d_y, bool accumulates);
void linear_backward_weight(struct linear linear, tensor d_y);

/* mix.c: from a sublayer's `projected` to its `mixed`, and from `d_mixed` to what it returns. */
void mix_forward(const struct pass *pass, int index);
tensor mix_backward(const struct pass *pass, int index, tensor d_mixed);

/* experts.c: takes a Switch layer's tokens to their experts' slots, and back. */
int64_t experts_slot_room(const struct model *model, int64_t tokens);
int64_t experts_list_room(const struct model *model, int64_t tokens);
/* Chooses each token's expert and slot. It waits for the device. */
void experts_route(const struct pass *pass, int index);
/* Fills sparse->inputs. */
void experts_dispatch(const struct pass *pass, int index);
/* Writes this rank's part of the normed stream's gradient, through the slots and the router. */
void experts_dispatch_backward(const struct pass *pass, int index, tensor d_normed,
                               tensor d_inputs);
/* Gates sparse->outputs. */
void experts_combine(const struct pass *pass, int index, tensor sublayer_out);
/* Returns their gradient, in model->by_slot. */
tensor experts_combine_backward(const struct pass *pass, int index, tensor d_sublayer_out);

/* branch.c: from a sublayer's normed stream to this rank's part of its branch. */
void branch_forward(const struct pass *pass, int index, tensor sublayer_out);
/* Only what the backward pass reads, for recomputation. It needs no other rank. */
void branch_interior(const struct pass *pass, int index);
/* Where the normed stream's gradient is needed, it replaces d_sublayer_out, and is whole after
 * grid_wait_collectives. */
void branch_backward(const struct pass *pass, int index, tensor d_sublayer_out);

/* stack.c */
tensor stack_forward(const struct pass *pass);
/* Starts from the output's whole gradient, in the compute or wide type. */
void stack_backward(const struct pass *pass, tensor d_output);
static inline bool stack_has_backward(const struct layer_stack *stack) {
    return stack->lowest <= stack->count;
}

/* overflow.c: keeps hidden vectors within fp16's range. In other precisions, these do nothing. */
void overflow_clear(const struct pass *pass);
/* Shrinks those that have overflowed since; true if any has, and the pass must be repeated. */
bool overflow_shrink(const struct pass *pass);

/* bias.c: the relative position bias, as one value for each head and distance. */
void bias_prepare(const struct model *model, const struct layer_stack *stack);
void bias_forward(const struct model *model, const struct layer_stack *stack,
                  const struct weight *table);
/* Moves the stack's d_bias into the table's gradient, and clears it for any layer below. */
void bias_backward(const struct model *model, const struct layer_stack *stack,
                   struct weight *table);

/* head.c */
/* Writes this rank's logits, with any padding columns, into `room`; returns those without. */
tensor head_logits(const struct model *model, tensor room, tensor output);
/* Returns the summaries of every model rank's logits, rank by rank, in `room`. */
tensor head_summaries(const struct model *model, tensor room, tensor logits, const int32_t *labels);
/* Fills model->losses. In training, also the head's gradient, and the output's in model->branch. */
void head_loss(const struct pass *pass, tensor output, const int32_t *labels);
