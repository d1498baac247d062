/* layer_spec.h: a model as a list of typed layers. Everything else follows from this list: the
 * parameters, the passes, and by running those, the memory, the FLOPs and the collectives. */
#pragma once
#include "backend/ops.h"
#include "base/strings.h"

enum stack { STACK_ENCODER, STACK_DECODER, STACK_COUNT };

/* Each is a file in model/layers. */
enum layer_kind {
    LAYER_EMBEDDING,
    /* The sublayers. Each maps the normed residual to an output that is added to the residual. */
    LAYER_SELF_ATTENTION,
    LAYER_CROSS_ATTENTION,
    LAYER_FFN,
    LAYER_MOE,
    LAYER_FINAL_NORM,
    LAYER_LM_HEAD,
    LAYER_DENSE, /* Of an embedder. */
};

/* What a parameter is for, within its layer. */
enum part {
    PART_TABLE,     /* Of the embedding or the head. */
    PART_IMAGE_END, /* The embedding of one token, in place of its row of the table. */
    PART_NORM,
    PART_POST_NORM, /* Of a sublayer's output. A layer has this and the next two if it names them.
                     */
    PART_Q_NORM,    /* Of each head, before any rotation. */
    PART_K_NORM,
    PART_Q,
    PART_K,
    PART_V,
    PART_O,
    PART_POSITION_BIAS,
    PART_GLOBAL_BIAS, /* These two are of global tokens. */
    PART_GLOBAL_NORM,
    PART_IN,   /* A feed-forward has this... */
    PART_GATE, /* ...or, if it is gated, these two. */
    PART_UP,
    PART_OUT,
    PART_BIAS, /* Its name ends in ".bias". */
    PART_ROUTER,
    PART_EXPERT, /* No parameter: the start of an expert's names, before its number. */
    PART_COUNT
};

enum { NO_EXPERT = -1 };

/* At position p, pair j of a head of e features turns by the angle (p / stretch) base^(-2 j / e).
 */
struct rotary_positions {
    double base, stretch;
};

struct layer_spec {
    enum layer_kind kind;
    enum stack stack;
    int block; /* The transformer block that holds a sublayer. */
    /* Numbers the random streams of a sublayer or final norm within its stack. Checkpoints rely on
     * it: a resumed run must draw the dropout masks that an unbroken one draws. */
    int site;
    bool is_causal;
    bool has_position_bias; /* Of its own. Otherwise self-attention uses the last one before it. */
    bool is_tied;           /* An embedding or head that uses the table of... */
    int tied_to;            /* ...the embedding at this index of the list. */

    /* Zeros from here to the names give T5's layers. */
    double scale;                   /* Of an embedding's rows, or of attention's scores; 0 for 1. */
    double cap;                     /* Of attention's scores, as in `struct attention`. */
    struct window window;           /* Of self-attention. */
    struct rotary_positions rotary; /* Of self-attention, which then has no position bias. */
    bool sees_source; /* Self-attention whose one softmax also covers the encoder's output. */
    int32_t global_block_size; /* Self-attention also sees a global token for so many tokens. */

    /* Hugging Face's name for a parameter is the prefix, its part's name, and ".weight". */
    char prefix[48];
    const char *const *names; /* [PART_COUNT] */
};

/* In the order of the forward pass. Either stack may be absent. Release `items` with free. */
struct layer_list {
    struct layer_spec *items;
    size_t count, capacity;
};

/* Returns the list's copy, which the next addition may move. */
struct layer_spec *layer_list_add(struct layer_list *list, struct layer_spec layer);
bool layer_is_sublayer(const struct layer_spec *layer);
/* Whether it reads the encoder's output. */
static inline bool layer_reads_source(const struct layer_spec *layer) {
    return layer->kind == LAYER_CROSS_ATTENTION || layer->sees_source;
}
struct param_name {
    char text[96];
};
struct param_name layer_param_name(const struct layer_spec *layer, enum part part, int expert);

static inline const char *stack_name(enum stack stack) {
    return stack == STACK_ENCODER ? "encoder" : "decoder";
}
