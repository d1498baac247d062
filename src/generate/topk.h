/* topk.h: brings the logits that a search needs from a sharded vocabulary to the host. Each TP rank
 * picks its own largest on the device, so only a few numbers for each query travel. */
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
    struct mirrored summaries, best, best_ids, special_queries, special_ids, special_logits;
    struct token_logit *host_logits;
    size_t host_capacity;
};

void topk_create(struct topk *topk, const struct params *params, struct grid *grid,
                 const struct search_rules *rules, int32_t id_limit, int32_t most_queries);
void topk_destroy(struct topk *topk);
void topk_lay_out(struct topk *topk, struct arenas *arenas);

/* Returns the buffers for model_decode. */
struct logits topk_begin(struct topk *topk, int32_t queries);
/* Issues the ops and copies for what that made, with one hypothesis for each query. Collective over
 * the TP axis. */
void topk_start(struct topk *topk, const struct hypothesis *const *hypotheses, struct logits made);
/* Once the back end has finished: the top logits of a run of queries, valid until the next call. */
void topk_read(struct topk *topk, struct top_logits *tops, int32_t first, int32_t count);
