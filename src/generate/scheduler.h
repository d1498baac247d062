/* scheduler.h: continuous batching on one TP group, with a paged KV cache.
 *
 * Each request in flight has a slot. Its source is encoded and projected once, for all its beams.
 * When it finishes, its slot goes to a waiting request, so no output waits for a longer one. */
#pragma once
#include "generate/search.h"
#include "model/model.h"

struct scheduler_plan {
    struct search_rules rules;
    int32_t slots, longest_source;
    int32_t id_limit; /* The tokenizer's size. */
    /* Jobs of this mean length keep the encoder's output in place of keys and values; 0 for none,
     * and 1 for all. */
    int32_t absorbs_from;
};

struct decode_job {
    struct example example;
    int64_t row; /* In its file. */
};

/* Receives a finished job's hypotheses, best first: at least one. */
typedef void scheduler_sink(void *context, const struct decode_job *job,
                            const struct hypothesis *hypotheses, int32_t count);

struct scheduler;

/* `model` is one that does not train. */
struct scheduler *scheduler_create(struct model *model, const struct params *params,
                                   struct grid *grid, struct backend *backend,
                                   const struct scheduler_plan *plan);
/* Accepts NULL. */
void scheduler_destroy(struct scheduler *scheduler);
void scheduler_lay_out(struct scheduler *scheduler, struct arenas *arenas);
/* Makes the model's largest prefill and decoding step, on a counting back end. */
void scheduler_dry_run(struct scheduler *scheduler);
/* Likewise one prefill, of as many sources of this length as it takes; returns that number. */
int32_t scheduler_dry_prefill(struct scheduler *scheduler, int32_t length);
/* Likewise one step with every slot busy, at these lengths of source and output so far. */
void scheduler_dry_step(struct scheduler *scheduler, struct lengths lengths);
const struct scheduler_plan *scheduler_plan_of(const struct scheduler *scheduler);
static inline bool scheduler_absorbs(const struct scheduler_plan *plan, int64_t mean_length) {
    return plan->absorbs_from > 0 && max_of(mean_length, 1) >= plan->absorbs_from;
}

/* Drops any unfinished work and queues `jobs`, which it sorts by length and keeps using. */
void scheduler_begin(struct scheduler *scheduler, struct decode_job *jobs, size_t count,
                     scheduler_sink *sink, void *context);
/* How many of the last jobs are still to be encoded. A prefill takes the first of them, in order.
 */
size_t scheduler_waiting(const struct scheduler *scheduler);
/* Encodes some waiting rows, or adds one token to every row in flight. Collective over all ranks,
 * busy or not; or over the TP axis, while the replicas run free. */
status scheduler_advance(struct scheduler *scheduler);
