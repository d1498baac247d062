/* top_logits.h: top-k. */
#pragma once
#include "backend/cpu/vector/loss.h"

/* The best logits so far, largest first and the lowest id first among equals. */
struct ranks {
    float *logits;
    int32_t *ids;
    int64_t count;
};

static void clear_ranks(struct ranks r) {
    for (int64_t place = 0; place < r.count; place++)
        r.logits[place] = -INFINITY, r.ids[place] = -1;
}

INLINE bool outranks(float logit, int32_t id, struct ranks r, int64_t place) {
    return logit > r.logits[place] || (logit == r.logits[place] && id < r.ids[place]);
}

/* The places after `place` are empty. */
static void offer_logit(struct ranks r, int64_t place, float logit, int32_t id) {
    if (!outranks(logit, id, r, place)) return;
    for (; place > 0 && outranks(logit, id, r, place - 1); place--) {
        r.logits[place] = r.logits[place - 1];
        r.ids[place] = r.ids[place - 1];
    }
    r.logits[place] = logit;
    r.ids[place] = id;
}

/* Offers the logits that are above `floor`. */
static void rank_logits(struct ranks r, struct span logits, float floor, int32_t first_id) {
    int64_t last = r.ids[0] < 0 ? 0 : r.count - 1;
    FOR_VECTORS(i, logits.count) {
        const vec x = load_or(logits, i, -INFINITY);
        const float least = r.logits[r.count - 1];
        const vec_bool counts = (x > floor) & (x >= least);
        if (!any(counts)) continue;
        for (int lane = 0; lane < LANES; lane++) {
            if (!counts[lane]) continue;
            offer_logit(r, last, x[lane], first_id + (int32_t)i + lane);
            last = min_of(last + 1, r.count - 1);
        }
    }
}

static void rank_rows(const void *context, struct part part) {
    const struct top_k *k = context;
    for (int64_t t = part.first; t < part.end; t++) {
        const struct ranks ranks = {floats_of(k->best, t), row_of(k->ids, t).data, k->best.cols};
        if (k->summary.rows) summarize(floats_of(k->summary, t), row_of(k->logits, t));
        if (ranks.count == 0) continue;
        clear_ranks(ranks);
        rank_logits(ranks, floats_at(floats_of(k->logits, t), k->choosable),
                    tensor_is_empty(k->floors) ? -INFINITY : *floats_of(k->floors, t), k->first_id);
    }
}

static void top_logits(struct backend *backend, const struct top_k *k) {
    cpu_split(backend, k->best.rows, k->logits.cols, rank_rows, k);
}
