/* layers.h: the parts of a model, shared by this folder's files.
 *
 * A stack is a list of sublayers around a residual stream. Each turns the normed stream into a
 * branch, out(mix(in(normed))), where `mix` is attention or an activation and this rank holds a
 * slice of its width. The branch is added to the stream by the next norm, in one pass. */
#pragma once
#include "model/model.h"

enum sublayer_kind { SELF_ATTENTION, CROSS_ATTENTION, FEED_FORWARD };

/* Tensors here have room for the most tokens; a pass uses their first rows. */
struct norm {
    struct weight *scale;
    tensor stream, inverse_rms, normed;
};

struct sublayer {
    enum sublayer_kind kind;
    int layer;
    struct norm norm;
    struct weight *in, *out;
    struct weight *memory_in; /* Cross-attention's keys and values, from the encoder's output. */
    tensor projected, memory_projected, mixed, log_sums;
    tensor cache; /* While decoding: keys beside values, for every place in the cache. */
};

struct layer_stack {
    enum stack which;
    struct sublayer *sublayers;
    int count;
    struct norm final_norm; /* Its `normed` is the stack's output. */
    struct weight *bias_table;
    tensor buckets, host_buckets, bias, d_bias;
};

struct model {
    struct params *params;
    struct grid *grid;
    struct backend *backend;
    struct lengths tokens;
    bool trains;
    struct layer_stack stacks[STACK_COUNT];
    tensor branch; /* Also its gradient, and that of a norm's output: one is live at a time. */
    tensor d_stream, d_memory, d_mixed, d_projected, d_memory_projected;
    tensor logits, d_logits, summaries, losses;
};

/* Where the queries of one decoding step find their keys. See `struct cached_attention`. */
struct cache_lookup {
    const int32_t *starts, *lengths, *links;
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
    const struct side *source;      /* The encoder's side, when this is the decoder's. */
    const struct cache_step *cache; /* In place of `source`, when decoding. */
    uint64_t dropout_key;
    double dropout;
};

/* The first rows of a tensor: one for each token of the pass. */
static inline tensor in_use(const struct pass *pass, tensor t) {
    return tensor_rows(t, 0, pass->side->sequences.tokens);
}

/* Dropout acts on each norm's incoming branch and inside each sublayer. Sublayer `index` has both
 * sites; the final norm counts as one more, whose inner site is the stack's output. */
enum dropout_site { SITE_BRANCH, SITE_INNER };
struct mask pass_mask(const struct pass *pass, int index, enum dropout_site site);

/* linear.c */
void linear_forward(const struct model *model, tensor y, tensor x, const struct weight *weight);
void linear_backward_input(const struct model *model, tensor d_x, tensor d_y,
                           const struct weight *weight);
void linear_backward_weight(const struct model *model, struct weight *weight, tensor d_y, tensor x);

/* mix.c: from a sublayer's `projected` to its `mixed`, and from `d_mixed` to what it returns. */
void mix_forward(const struct pass *pass, int index);
tensor mix_backward(const struct pass *pass, int index, tensor d_mixed);

/* stack.c. The backward pass starts from the output's whole gradient, in the compute or wide type.
 */
tensor stack_forward(const struct pass *pass);
void stack_backward(const struct pass *pass, tensor d_output);

/* bias.c: the relative position bias, as one value for each head and distance. */
void bias_prepare(const struct model *model, const struct layer_stack *stack);
void bias_forward(const struct model *model, const struct layer_stack *stack);
void bias_backward(const struct model *model, const struct layer_stack *stack);

/* head.c */
/* Writes this rank's logits, with any padding columns, into `room`; returns those without. */
tensor head_logits(const struct model *model, tensor room, tensor output);
/* Returns the summaries of every model rank's logits, rank by rank, in `room`. */
tensor head_summaries(const struct model *model, tensor room, tensor logits, const int32_t *labels);
/* Fills model->losses. With a rule, also the head's gradient, and the output's in model->branch. */
void head_loss(const struct model *model, tensor output, const int32_t *labels,
               const struct training_rule *rule);
