/* model.h: runs a model's list of layers over one micro-batch. Passes only issue ops, and are
 * collective over the TP axis; over all ranks in training, and under FSDP. Only MoE layers and fp16
 * make them wait for the device. */
#pragma once
#include "model/fp16.h"
#include "model/layers/layers.h"
#include "model/layers/pooler.h"

/* The three kinds of memory that a run lays out. */
struct arenas {
    struct arena persistent; /* On the device; starts as zeros and lasts. */
    struct arena work;       /* On the device; training and inference take turns in it. */
    struct arena pinned;     /* On the host. */
};

struct model_options {
    bool trains;                /* Otherwise nothing is kept for a backward pass. */
    bool recomputes;            /* Activation checkpointing. */
    struct fp16_scales *scales; /* Which its passes may change. */
};

/* The bytes that a model's passes take as they go. */
struct workspace_sizes {
    size_t saved, scratch, pinned;
};

struct model;

struct model *model_create(struct params *params, struct grid *grid, struct backend *backend,
                           struct model_options options);
/* Accepts NULL. */
void model_destroy(struct model *model);
/* With zeros for the sizes and no memory in the arenas, passes are dry runs that find the sizes. */
void model_lay_out(struct model *model, struct arenas *arenas, struct workspace_sizes sizes);
struct workspace_sizes model_workspace_sizes(const struct model *model);
/* Uploads its constants, once its memory is real. */
void model_prepare(struct model *model);

/* Forward and backward. Adds the micro-batch's gradients to the parameters', and its losses to the
 * rule's totals. Returns how many times a token found its expert full. */
int64_t model_train(struct model *model, const struct micro_batch *micro,
                    const struct training_rule *rule);
/* Returns the tokens' losses with no dropout, as a [target tokens, LOSS_COUNT] tensor that lasts
 * until the next pass. */
tensor model_evaluate(struct model *model, const struct micro_batch *micro);
/* The same for the logits of just these ids, as [target tokens, 2]. An id of -1 gives 0. */
tensor model_two_logits(struct model *model, const struct micro_batch *micro, const int32_t ids[2]);

/* For an encoder: the sources' vectors with no dropout, which last until the next pass. They are a
 * row's each in the accumulation type; or without an embedder, a token's in the compute type. */
tensor model_embed(struct model *model, const struct micro_batch *micro);

/* What an embedder's forward pass leaves. The caller may take from its scratch memory. */
struct embedder_pass {
    struct pass pass;
    struct pooler pooler;
};

/* The same for the first `rows` sequences of any side, and under a rule unless that is NULL. */
tensor model_embed_forward(struct model *model, struct embedder_pass *out, const struct side *side,
                           int32_t rows, const struct training_rule *rule);
/* Follows the model's last pass. Takes this TP rank's part of the vectors' gradient, which it
 * overwrites, and adds to the parameters'. */
void model_embed_backward(struct model *model, struct embedder_pass *forward, tensor d_vectors);

/* ---- Decoding, after the parameters are laid out ---- */

/* The mean length of so many sources from which steps should absorb, or 0 if they may not. */
int32_t model_absorbs_from(const struct model *model, int32_t rows);
/* Whether model_decode may be replayed: it then waits for neither the device nor other ranks. */
bool model_decodes_in_a_graph(const struct model *model);
/* The KV caches get these numbers of rows: for sources, for the decoder's own tokens, and for the
 * encoder's output that absorbing reads. */
void model_lay_out_caches(struct model *model, struct arena *arena, struct lengths rows,
                          int64_t absorbed_rows);
/* Zeroes rows that prefills are to write. A CPU's threads then each fault in pages of their own,
 * whereas in a prefill they would wait for the same huge page. */
void model_page_in_sources(struct model *model, struct range rows, bool absorbs);
/* Encodes the micro-batch's sources, and puts their keys and values into the caches. */
void model_prefill(struct model *model, const struct micro_batch *micro, struct cache_fill fill);
/* As model_evaluate, for rows whose sources begin at `starts` among the last prefill's tokens. It
 * runs only the decoder. No other kind of pass may have come since that prefill. */
tensor model_evaluate_prefilled(struct model *model, const struct micro_batch *micro,
                                const int32_t *starts);
/* Takes one new token for each query, and writes the next tokens' logits into `buffers`. */
struct logits model_decode(struct model *model, const struct side *queries,
                           const struct decode_step *step, struct logits buffers);
