/* batch.h: assigns a batch's rows to DP ranks and micro-batches, and uploads this rank's.
 *
 * A micro-batch's rows are packed end to end. To keep the matmuls' shapes few, one padding row
 * brings each side up to the back end's token multiple. That row has no labels, so no gradient. */
#pragma once
#include "backend/backend.h"
#include "base/arena.h"
#include "data/batch/global_blocks.h"
#include "data/rows/dataset.h"

enum { NO_LABEL = -1 };

/* The arithmetic of a row with s source and t target tokens, in FLOPs. */
struct row_cost {
    double s, t, s_s, t_t, s_t;
};
double row_cost_of(struct row_cost cost, struct lengths lengths);

/* What no batch exceeds, over all replicas. */
struct batch_bounds {
    int64_t rows;
    struct lengths longest;
    struct lengths tokens;   /* Or zeros, when the rows alone limit them. */
    struct lengths mean;     /* Of a row, for a step's time. Or zeros, for the longest. */
    int32_t further_targets; /* Of one row; see example_target_end. */
    bool masks_padding;      /* Examples may have `masked` positions. */
    /* Then a source is a query, and every row has all those targets, which are documents. */
    bool is_contrastive;
    struct lengths prompts; /* The tokens that start each query, and each document. */
};

struct batch_plan {
    int64_t rows; /* At most, over all replicas. */
    int replicas, replica, micro_count;
    struct lengths tokens; /* At most, in one micro-batch, without padding. */
    struct row_cost cost;
    int32_t start_id;
    bool pools; /* The model is an embedder. */
    int32_t further_targets;
    bool masks_padding;
    bool is_forward_only;      /* Its sides then have no `order`, which only gradients need. */
    int32_t global_block_size; /* Or 0. */
    bool is_contrastive;
    struct lengths unpooled; /* The first positions of each query, and of each document. */
};

/* The encoder's or the decoder's input. The arrays are in the back end's memory. */
struct side {
    struct sequences sequences;
    const int32_t *ids;
    const int32_t *order;              /* The tokens by id, then by position. */
    const int32_t *host_token_indices; /* A host copy of sequences.token_indices. */
    const int32_t *pooled;             /* For an embedder: `ranges` in struct pooled_sequences. */
    /* If contrastive, each sequence's index among the whole batch's queries and then documents. */
    const int32_t *places;
    /* If a row has several targets, each is one of `sequences`, and these join those of a row. */
    struct sequences by_row;
    /* For self-attention where padding is masked; otherwise zeros. Each row is two sequences: all
     * its queries with its real keys, and then no queries with its padding. */
    struct sequences queries, keys;
    struct global_blocks blocks; /* Of the encoder's input, if it has global tokens. */
};

struct micro_batch {
    struct side source, target;
    const int32_t *labels;
    int32_t row_count;         /* Without the padding row. */
    int32_t further_targets;   /* Of all its rows. */
    const int32_t *batch_rows; /* In host memory: each row's index in the batch. */
};

struct batch {
    int64_t rows, source_tokens, target_tokens; /* Over all replicas. */
    double cost;
    int micro_count; /* The same on every rank. Some may have no rows. */
    struct micro_batch *micros;
    const int32_t *own_documents; /* If contrastive: each row's, among all the documents. */
};

/* The rows that one rank gets, as indices in the batch. */
struct own_rows {
    int32_t *rows;
    int32_t count;
};

struct batcher;

/* The tokens that each of `bins` micro-batches must hold, so that any batch can be assigned. */
struct lengths batch_tokens_needed(struct batch_bounds bounds, int bins);
struct batcher *batcher_create(const struct batch_plan *plan, struct backend *backend);
void batcher_destroy(struct batcher *batcher);
void batcher_lay_out(struct batcher *batcher, struct arena *device, struct arena *pinned);
/* Starts the upload and returns at once. Two batches can be in use, so that the next is built while
 * the device works: a batch lasts until the second call after, before which the back end must have
 * finished with it. */
const struct batch *batcher_build(struct batcher *batcher, const struct example *rows,
                                  int64_t count);
/* The same in two steps. The first reads only lengths, and its result lasts until it is called
 * again. The second reads the ids of those rows alone. */
struct own_rows batcher_deal(struct batcher *batcher, const struct example *rows, int64_t count);
const struct batch *batcher_pack(struct batcher *batcher, const struct example *rows);
