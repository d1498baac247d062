/* topk.h: brings the logits that a search needs from a sharded vocabulary to the host. Each TP rank
 * picks its own largest on the device, so only a few numbers for each query travel.
 * Any beam may have all the extensions that a search keeps, but to pick that many of each would
 * take time in the square of the beams. So many beams take two rounds: a few logits of each show
 * what an extension must score, and only the logits above that floor follow. */
#pragma once
#include "generate/search.h"
#include "model/model.h"

/* A device tensor and its copy in pinned memory. */
struct mirrored {
    tensor device, host;
};

struct topk {
    const struct params *params;
    struct grid *grid;
    const struct search_rules *rules;
    int32_t id_limit; /* Rows of the vocabulary from here on are no tokens. */
    int32_t most_queries, queries;
    int32_t *special_ends; /* By query: where its special ids end. */
    tensor logits;         /* Unused when `best` holds every logit. */
    tensor made;           /* The logits of this step. */
    struct mirrored summaries, floors, special_queries, special_ids, special_logits;
    struct picks {
        struct mirrored logits, ids;
    } few, best;
    const struct picks *latest;
    struct token_logit *host_logits;
    size_t host_capacity;
};

void topk_create(struct topk *topk, const struct params *params, struct grid *grid,
                 const struct search_rules *rules, int32_t id_limit, int32_t most_queries);
void topk_destroy(struct topk *topk);
void topk_lay_out(struct topk *topk, struct arenas *arenas);

/* Returns the buffers for model_decode. */
struct logits topk_begin(struct topk *topk, int32_t queries);
/* Issues the ops and copies for what that made, with one hypothesis for each query, or in a dry run
 * NULL. Collective over the TP axis. */
void topk_start(struct topk *topk, const struct hypothesis *const *hypotheses, struct logits made);
/* Whether topk_start picks only a few logits, which are for search_floors. */
bool topk_needs_floors(const struct topk *topk);
/* Issues the second round, with one floor for each query. Collective over the TP axis. */
void topk_pick_above(struct topk *topk, const double *floors);
/* Once the back end has finished: the top logits of a run of queries, valid until the next call. */
void topk_read(struct topk *topk, struct top_logits *tops, int32_t first, int32_t count);
