/* topk.h: brings the logits that a search needs from a split vocabulary to the host. Each rank
 * picks its own largest on the device, so only a few numbers for each query travel. */
#pragma once
#include "generate/search.h"
#include "model/layers.h"

struct topk {
    const struct model *model;
    const struct search_rules *rules;
    int32_t id_limit; /* Rows of the vocabulary from here on are no tokens. */
    int32_t most_queries, queries;
    int32_t *special_ends; /* By query: where its special ids end. */
    tensor logits;         /* Unused when `best` holds every logit. */
    struct mirrored summaries, best, best_ids, special_queries, special_ids, special_logits;
    struct token_logit *forecast_logits;
    size_t forecast_capacity;
};

void topk_create(struct topk *topk, const struct model *model, const struct search_rules *rules,
                 int32_t id_limit, int32_t most_queries);
void topk_destroy(struct topk *topk);
void topk_lay_out(struct topk *topk, struct arenas *arenas);

/* Issues the ops and copies for one query a hypothesis, from the decoder's `output`. Collective
 * over the model axis. */
void topk_start(struct topk *topk, const struct hypothesis *const *hypotheses, tensor output);
/* Once the back end has finished: the forecasts of a run of queries, valid until the next call. */
void topk_read(struct topk *topk, struct top_logits *tops, int32_t first, int32_t count);
